load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cache/store:__subpackages__",
    "//cache/tiers:__subpackages__",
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
        "view_gatherer_test.cc",
        "weight_reader_test.cc",
    ],
    tags = ["threads"],
    deps = [
        ":weight_reader",
        "//cache/testing:fake_checkpoint",
        "//kernels/reference:backend",
        "//kernels/testing:random_weights",
        "@conda//:glog",
        "@conda//:gtest",
    ],
)
