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
        "//base:file",
        "//cache/io:weight_reader",
        "//model/checkpoint:load_spec",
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
        "//model/checkpoint:load_spec",
        "//model/formats:small_files",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)
