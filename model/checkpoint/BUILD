load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cache:__subpackages__",
    "//client:__subpackages__",
    "//coordinator:__subpackages__",
    "//model/testing:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "weights_id",
    srcs = ["weights_id.cc"],
    hdrs = ["weights_id.h"],
    deps = [
        "//base:checksum",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "load_spec",
    srcs = [
        "fingerprint.cc",
        "gguf_checkpoint.cc",
        "hf_checkpoint.cc",
        "load_spec.cc",
        "store_checkpoint.cc",
        "store_layout.cc",
        "store_manifest.cc",
    ],
    hdrs = [
        "fingerprint.h",
        "gguf_checkpoint.h",
        "hf_checkpoint.h",
        "load_spec.h",
        "store_checkpoint.h",
        "store_layout.h",
        "store_manifest.h",
    ],
    deps = [
        ":weights_id",
        "//base:checksum",
        "//base:file",
        "//base:json",
        "//base:output_file",
        "//base:sizes",
        "//base:tensor",
        "//model/families",
        "//model/formats:binary_reader",
        "//model/formats:folder_tensors",
        "//model/formats:gguf_file",
        "//model/formats:settings",
        "//model/formats:small_files",
        "//model/formats:tensor_table",
        "//model/spec:model_spec",
        "//model/spec:weight_views",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "assumed_types",
    srcs = ["assumed_types.cc"],
    hdrs = ["assumed_types.h"],
    deps = [
        ":load_spec",
        "//model/spec:model_spec",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "checkpoint_test",
    size = "small",
    srcs = [
        "gguf_test.cc",
        "hf_checkpoint_test.cc",
        "outline_test.cc",
    ],
    deps = [
        ":load_spec",
        "//base:file",
        "//base:json",
        "//base:shared_data",
        "//model/families",
        "//model/formats:gguf_file",
        "//model/formats:tensor_table",
        "//model/spec:model_spec",
        "//model/testing:fake_files",
        "@conda//:gtest",
    ],
)
