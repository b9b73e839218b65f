load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//coordinator/cluster:__subpackages__",
    "//coordinator/generation:__subpackages__",
    "//coordinator/grpc:__subpackages__",
    "//coordinator/http:__subpackages__",
    "//coordinator/serving:__subpackages__",
    "//coordinator/testing:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "scheduler",
    srcs = glob(
        ["**/*.cc"],
        exclude = [
            "**/*_test.cc",
            "*_benchmark.cc",
        ],
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = ["test_steps.h"],
    ),
    deps = [
        "//base:tensor",
        "//model/protocol:control",
        "//model/spec:model_spec",
        "@conda//:abseil",
        "@conda//:crypto",
        "@conda//:glog",
    ],
)

cc_binary(
    name = "scheduler_benchmark",
    testonly = True,
    srcs = ["scheduler_benchmark.cc"],
    deps = [
        ":scheduler",
        "@conda//:benchmark",
    ],
)

cc_test(
    name = "scheduler_test",
    size = "small",
    srcs = glob(["**/*_test.cc"]) + ["test_steps.h"],
    deps = [
        ":scheduler",
        "@conda//:gtest",
    ],
)
