load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//client:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "weight_reader",
    srcs = [
        "cold_reads.cc",
        "cold_reads.h",
        "file_mapping.cc",
        "file_mapping.h",
        "view_gatherer.cc",
        "view_gatherer.h",
        "weight_reader.cc",
    ],
    hdrs = ["weight_reader.h"],
    deps = [
        "//base:tensor",
        "//kernels:backend",
        "//kernels:block_decode",
        "//model:model_spec",
        "//model:weight_views",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "bookkeeping",
    srcs = [
        "eviction_policy.cc",
        "load_queue.cc",
        "prefetcher.cc",
        "routing_history.cc",
        "slot_table.cc",
    ],
    hdrs = [
        "eviction_policy.h",
        "expert_id.h",
        "load_queue.h",
        "prefetcher.h",
        "routing_history.h",
        "slot_table.h",
    ],
    deps = [
        "//base:tensor",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "expert_sizes",
    hdrs = ["expert_sizes.h"],
    deps = ["//model:model_spec"],
)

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
        ":bookkeeping",
        ":expert_sizes",
        "//base:json",
        "//model:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "expert_cache",
    srcs = [
        "borrower.cc",
        "borrower.h",
        "device_cache.cc",
        "expert_cache.cc",
    ],
    hdrs = [
        "device_cache.h",
        "expert_cache.h",
        "slot_layout.h",
    ],
    deps = [
        ":bookkeeping",
        ":expert_sizes",
        ":weight_reader",
        "//base:tensor",
        "//kernels:backend",
        "//model:control",
        "//model:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "fake_checkpoint",
    testonly = True,
    srcs = ["fake_checkpoint.cc"],
    hdrs = ["fake_checkpoint.h"],
    visibility = ["//visibility:private"],
    deps = [
        "//model:model_spec",
        "@conda//:glog",
    ],
)

cc_test(
    name = "weight_reader_test",
    size = "small",
    srcs = [
        "view_gatherer_test.cc",
        "weight_reader_test.cc",
    ],
    tags = ["threads"],
    deps = [
        ":fake_checkpoint",
        ":weight_reader",
        "//kernels/reference:backend",
        "//kernels/testing:random_weights",
        "@conda//:glog",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "bookkeeping_test",
    size = "small",
    srcs = [
        "eviction_policy_test.cc",
        "load_queue_test.cc",
        "prefetcher_test.cc",
        "trace_test.cc",
    ],
    deps = [
        ":bookkeeping",
        ":trace",
        "//base:file",
        "//base:shared_data",
        "@conda//:abseil",
        "@conda//:gtest",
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
        ":fake_checkpoint",
        ":warm_start",
        "//base:file",
        "//base:output_file",
        "//kernels/reference:backend",
        "//kernels/testing:deferred_backend",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "store_reader",
    srcs = ["store_reader.cc"],
    hdrs = ["store_reader.h"],
    deps = [
        ":weight_reader",
        "//base:checksum",
        "//base:file",
        "//model:load_spec",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "store_writer",
    srcs = ["store_writer.cc"],
    hdrs = ["store_writer.h"],
    deps = [
        ":store_reader",
        "//base:output_file",
        "//base:sizes",
        "//kernels:block_decode",
        "//kernels:block_encode",
        "//model:load_spec",
        "//model:small_files",
        "@conda//:abseil",
        "@conda//:glog",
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
