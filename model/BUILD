load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cache:__subpackages__",
    "//client:__subpackages__",
    "//coordinator:__subpackages__",
    "//model:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "control",
    hdrs = [
        "control.h",
        "placement.h",
        "step_plan.h",
    ],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "memory_plan",
    srcs = ["memory_plan.cc"],
    hdrs = ["memory_plan.h"],
    deps = [
        "//base:sizes",
        "//base:tensor",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "model_spec",
    srcs = [
        "dense_visitor.cc",
        "page_layout.cc",
    ],
    hdrs = [
        "dense_visitor.h",
        "layer_spec.h",
        "model_spec.h",
        "page_layout.h",
        "weight_ref.h",
    ],
    deps = [
        "//base:tensor",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "binary_reader",
    srcs = ["binary_reader.cc"],
    hdrs = [
        "binary_reader.h",
        "stored_tensor.h",
    ],
    visibility = ["//model:__subpackages__"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "gguf_file",
    srcs = [
        "find_gguf.cc",
        "gguf_file.cc",
    ],
    hdrs = [
        "find_gguf.h",
        "gguf_file.h",
    ],
    deps = [
        ":binary_reader",
        "//base:tensor",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "settings",
    srcs = ["settings.cc"],
    hdrs = ["settings.h"],
    visibility = ["//model:__subpackages__"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "weight_views",
    srcs = ["weight_views.cc"],
    hdrs = ["weight_views.h"],
    deps = [
        ":model_spec",
        "//base:tensor",
        "@conda//:glog",
    ],
)

cc_library(
    name = "tensor_table",
    srcs = ["tensor_table.cc"],
    hdrs = ["tensor_table.h"],
    deps = [
        ":binary_reader",
        ":model_spec",
        ":weight_views",
        "//base:tensor",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "state_dict",
    srcs = ["state_dict.cc"],
    hdrs = ["state_dict.h"],
    visibility = ["//tests/fuzz:__pkg__"],
    deps = ["@conda//:abseil"],
)

cc_test(
    name = "state_dict_test",
    size = "small",
    srcs = ["state_dict_test.cc"],
    deps = [
        ":state_dict",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "folder_tensors",
    srcs = [
        "folder_tensors.cc",
        "safetensors.cc",
        "safetensors.h",
        "torch_archive.cc",
        "torch_archive.h",
    ],
    hdrs = ["folder_tensors.h"],
    deps = [
        ":binary_reader",
        ":settings",
        ":state_dict",
        ":tensor_table",
        "//base:json",
        "@conda//:abseil",
        "@conda//:minizip",
    ],
)

cc_library(
    name = "load_spec",
    srcs = [
        "fingerprint.cc",
        "gguf_checkpoint.cc",
        "gguf_checkpoint.h",
        "hf_checkpoint.cc",
        "load_spec.cc",
        "store_checkpoint.cc",
        "store_layout.cc",
        "store_manifest.cc",
    ],
    hdrs = [
        "fingerprint.h",
        "hf_checkpoint.h",
        "load_spec.h",
        "store_checkpoint.h",
        "store_layout.h",
        "store_manifest.h",
    ],
    deps = [
        ":binary_reader",
        ":folder_tensors",
        ":gguf_file",
        ":model_spec",
        ":settings",
        ":small_files",
        ":tensor_table",
        ":weight_views",
        "//base:checksum",
        "//base:file",
        "//base:json",
        "//base:output_file",
        "//base:sizes",
        "//base:tensor",
        "//model/families",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "assumed_types",
    srcs = ["assumed_types.cc"],
    hdrs = ["assumed_types.h"],
    deps = [
        ":load_spec",
        ":model_spec",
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
        ":gguf_file",
        ":load_spec",
        ":model_spec",
        ":tensor_table",
        "//base:file",
        "//base:json",
        "//base:shared_data",
        "//model/families",
        "//model/testing:fake_files",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "memory_plan_test",
    srcs = ["memory_plan_test.cc"],
    deps = [
        ":memory_plan",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "small_files",
    srcs = ["small_files.cc"],
    hdrs = ["small_files.h"],
)
