load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "check",
    srcs = [
        "bench.cc",
        "bench.h",
        "kernel_check.cc",
        "trials.cc",
        "trials.h",
    ],
    hdrs = ["kernel_check.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker:__pkg__",
    ],
    deps = [
        "//kernels:backend",
        "//kernels:random_weights",
        "//model/spec:model_spec",
        "//worker:step_state",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)
