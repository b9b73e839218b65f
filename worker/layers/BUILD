load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "layers",
    srcs = [
        "attention.cc",
        "dispatch.cc",
        "ffn.cc",
    ],
    hdrs = [
        "attention.h",
        "dispatch.h",
        "ffn.h",
    ],
    visibility = ["//worker:__pkg__"],
    deps = [
        "//cache:expert_cache",
        "//kernels:backend",
        "//worker:step_state",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "dispatch_test",
    srcs = ["dispatch_test.cc"],
    deps = [
        ":layers",
        "@conda//:gtest",
    ],
)
