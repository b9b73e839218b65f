load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cache/store:__subpackages__",
    "//cache/tiers:__subpackages__",
    "//client:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "read_lease",
    hdrs = ["read_lease.h"],
    visibility = ["//visibility:private"],
)

cc_library(
    name = "file_stamp",
    srcs = ["file_stamp.cc"],
    hdrs = ["file_stamp.h"],
    deps = [
        ":read_lease",
        "//base:checksum",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "weight_reader",
    srcs = [
        "borrower.cc",
        "cold_reads.cc",
        "cold_reads.h",
        "file_mapping.cc",
        "file_mapping.h",
        "file_watch.cc",
        "file_watch.h",
        "row_joiner.cc",
        "row_joiner.h",
        "view_gatherer.cc",
        "view_gatherer.h",
        "weight_reader.cc",
    ],
    hdrs = [
        "borrower.h",
        "ready_expert.h",
        "weight_reader.h",
    ],
    deps = [
        ":read_lease",
        "//base:tensor",
        "//kernels:backend",
        "//kernels:block_decode",
        "//model/spec:model_spec",
        "//model/spec:weight_views",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_test(
    name = "weight_reader_test",
    size = "small",
    srcs = [
        "changed_file_test.cc",
        "view_gatherer_test.cc",
        "weight_reader_test.cc",
    ],
    tags = ["threads"],
    deps = [
        ":file_stamp",
        ":weight_reader",
        "//cache/testing:fake_checkpoint",
        "//kernels:random_weights",
        "//kernels/reference:backend",
        "@conda//:glog",
        "@conda//:gtest",
    ],
)
