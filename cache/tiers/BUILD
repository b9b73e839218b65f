load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "expert_cache",
    srcs = [
        "device_cache.cc",
        "expert_cache.cc",
        "slot_memory.cc",
    ],
    hdrs = [
        "device_cache.h",
        "expert_cache.h",
        "slot_layout.h",
        "slot_memory.h",
    ],
    deps = [
        "//base:tensor",
        "//cache/io:weight_reader",
        "//cache/policy:bookkeeping",
        "//cache/policy:expert_sizes",
        "//kernels:backend",
        "//kernels:host_stream",
        "//model/protocol:control",
        "//model/spec:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_test(
    name = "expert_cache_test",
    size = "small",
    srcs = [
        "cache_harness.h",
        "device_cache_test.cc",
        "expert_cache_test.cc",
        "warm_start_test.cc",
    ],
    tags = ["threads"],
    deps = [
        ":expert_cache",
        ":warm_start",
        "//base:file",
        "//base:output_file",
        "//cache/testing:fake_checkpoint",
        "//kernels/reference:backend",
        "//kernels/testing:deferred_backend",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "warm_start",
    srcs = ["warm_start.cc"],
    hdrs = ["warm_start.h"],
    deps = [
        ":expert_cache",
        "//base:checksum",
        "//base:file",
        "//base:output_file",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)
