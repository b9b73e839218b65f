load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

cc_library(
    name = "launch_tuner",
    srcs = ["launch_tuner.cc"],
    hdrs = ["launch_tuner.h"],
    deps = [
        "//base:file",
        "//base:output_file",
        "//base:user_cache",
        "//kernels/cuda:api",
        "@conda//:glog",
    ],
)

cc_test(
    name = "launch_tuner_test",
    size = "small",
    srcs = ["launch_tuner_test.cc"],
    deps = [
        ":launch_tuner",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "gpu",
    hdrs = ["gpu.h"],
    deps = [
        ":launch_tuner",
        "//kernels/cuda:api",
        "//kernels/cuda:device_code",
    ],
)

cc_library(
    name = "driver_rule",
    srcs = ["driver_rule.cc"],
    hdrs = ["driver_rule.h"],
    deps = ["//kernels/cuda:api"],
)

cc_test(
    name = "driver_rule_test",
    size = "small",
    srcs = ["driver_rule_test.cc"],
    deps = [
        ":driver_rule",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "runtime_gpu",
    srcs = ["runtime_gpu.cc"],
    deps = [
        ":driver_rule",
        ":gpu",
        "//base:environment",
        "//base:machine",
        "//base:sizes",
        "@conda//:glog",
        "@cuda//:runtime",
    ],
)

cc_library(
    name = "launcher",
    srcs = [
        "launcher.cc",
        "replayer.cc",
    ],
    hdrs = [
        "launcher.h",
        "replayer.h",
    ],
    deps = [
        ":gpu",
        "@conda//:glog",
    ],
)
