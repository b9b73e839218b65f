load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//client:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "store_reader",
    srcs = ["store_reader.cc"],
    hdrs = ["store_reader.h"],
    deps = [
        "//base:checksum",
        "//cache/io:weight_reader",
        "//model/checkpoint:load_spec",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "stamped_model",
    srcs = [
        "digest_memo.cc",
        "digest_memo.h",
        "source_sums.cc",
        "stamped_model.cc",
    ],
    hdrs = [
        "source_sums.h",
        "stamped_model.h",
    ],
    deps = [
        ":importance_file",
        ":store_reader",
        "//base:checksum",
        "//base:file",
        "//base:output_file",
        "//base:user_cache",
        "//cache/io:file_stamp",
        "//cache/io:weight_reader",
        "//kernels:block_decode",
        "//kernels:block_encode",
        "//model/checkpoint:load_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "served_weights",
    srcs = ["served_weights.cc"],
    hdrs = ["served_weights.h"],
    visibility = ["//coordinator:__pkg__"],
    deps = [
        ":stamped_model",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "store_matcher",
    srcs = ["store_matcher.cc"],
    hdrs = ["store_matcher.h"],
    deps = [
        ":stamped_model",
        "//model/checkpoint:load_spec",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "store_writer",
    srcs = ["store_writer.cc"],
    hdrs = ["store_writer.h"],
    deps = [
        ":importance_file",
        ":stamped_model",
        ":store_matcher",
        ":store_reader",
        "//base:output_file",
        "//base:sizes",
        "//model/checkpoint:load_spec",
        "//model/formats:small_files",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "importance_file",
    srcs = ["importance_file.cc"],
    hdrs = ["importance_file.h"],
    deps = [
        "//base:output_file",
        "//model/spec:model_spec",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "copies",
    srcs = ["copies.cc"],
    hdrs = ["copies.h"],
    deps = [
        ":stamped_model",
        "//cache/io:weight_reader",
        "@conda//:abseil",
    ],
)
