load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cache:__subpackages__",
    "//client:__subpackages__",
    "//coordinator:__subpackages__",
    "//model/checkpoint:__subpackages__",
    "//model/families:__subpackages__",
    "//model/testing:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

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
    name = "tensor_table",
    srcs = [
        "tensor_parts.cc",
        "tensor_table.cc",
    ],
    hdrs = ["tensor_table.h"],
    deps = [
        ":binary_reader",
        "//base:tensor",
        "//model/spec:model_spec",
        "//model/spec:weight_views",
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
        "json_settings.cc",
        "module_list.cc",
        "quantization.cc",
        "safetensors.cc",
        "safetensors.h",
        "torch_archive.cc",
        "torch_archive.h",
    ],
    hdrs = [
        "folder_tensors.h",
        "json_settings.h",
        "module_list.h",
        "quantization.h",
    ],
    deps = [
        ":binary_reader",
        ":settings",
        ":state_dict",
        ":tensor_table",
        "//base:json",
        "@conda//:abseil",
        "@conda//:minizip",
        "@conda//:re2",
    ],
)

cc_library(
    name = "small_files",
    srcs = ["small_files.cc"],
    hdrs = ["small_files.h"],
)
