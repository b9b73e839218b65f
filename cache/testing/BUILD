load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//cache:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "fake_checkpoint",
    testonly = True,
    srcs = ["fake_checkpoint.cc"],
    hdrs = ["fake_checkpoint.h"],
    deps = [
        "//model/spec:model_spec",
        "@conda//:glog",
    ],
)
