load("@rules_cc//cc:defs.bzl", "cc_library")

package(
    default_testonly = True,
    default_visibility = [
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
)

cc_library(
    name = "solo_runner",
    srcs = ["solo_runner.cc"],
    hdrs = ["solo_runner.h"],
    deps = [
        "//worker:step_runner",
        "@conda//:glog",
    ],
)

cc_library(
    name = "tiny_model",
    srcs = ["tiny_model.cc"],
    hdrs = ["tiny_model.h"],
    deps = [
        "//kernels:random_weights",
        "//model/spec:model_spec",
        "@conda//:glog",
    ],
)
