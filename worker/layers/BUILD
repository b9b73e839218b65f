load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "layers",
    srcs = [
        "calibration.cc",
        "calibration.h",
        "capacity.cc",
        "device_routing.cc",
        "dispatch.cc",
        "ffn.cc",
        "forward.cc",
        "head.cc",
        "layer_ops.cc",
        "lookahead.cc",
        "miss_balance.cc",
        "mixers.cc",
        "positions.cc",
        "residual.cc",
        "split_misses.cc",
    ] + glob(["mixers/*.cc"]),
    hdrs = [
        "capacity.h",
        "device_routing.h",
        "dispatch.h",
        "ffn.h",
        "forward.h",
        "head.h",
        "layer_ops.h",
        "lookahead.h",
        "miss_balance.h",
        "mixers.h",
        "positions.h",
        "residual.h",
        "split_misses.h",
    ],
    visibility = ["//worker:__pkg__"],
    deps = [
        "//cache/policy:expert_sizes",
        "//cache/store:importance_file",
        "//cache/tiers:expert_cache",
        "//kernels:backend",
        "//kernels:scalar_activation",
        "//worker:sampler",
        "//worker:step_state",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "layers_test",
    srcs = [
        "capacity_test.cc",
        "dispatch_test.cc",
    ],
    deps = [
        ":layers",
        "@conda//:gtest",
    ],
)
