load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//client:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "trace",
    srcs = [
        "replay.cc",
        "trace.cc",
    ],
    hdrs = [
        "replay.h",
        "trace.h",
    ],
    deps = [
        "//base:json",
        "//base:sizes",
        "//cache/policy:bookkeeping",
        "//cache/policy:expert_sizes",
        "//model/spec:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_test(
    name = "trace_test",
    size = "small",
    srcs = [
        "replay_test.cc",
        "trace_test.cc",
    ],
    deps = [
        ":trace",
        "//base:file",
        "//base:shared_data",
        "@conda//:abseil",
        "@conda//:gtest",
    ],
)
