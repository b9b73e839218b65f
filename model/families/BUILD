load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "families",
    srcs = [
        "decoder.cc",
        "family.cc",
        "granite_moe.cc",
        "llama.cc",
        "mistral.cc",
        "mixtral.cc",
        "qwen3_moe.cc",
        "rope.cc",
        "rope.h",
    ],
    hdrs = [
        "decoder.h",
        "family.h",
    ],
    visibility = ["//model:__subpackages__"],
    deps = [
        "//model:model_spec",
        "//model:settings",
        "@conda//:abseil",
    ],
)
