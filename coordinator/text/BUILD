load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "unicode",
    srcs = ["unicode.cc"],
    hdrs = ["unicode.h"],
    visibility = ["//coordinator:__subpackages__"],
    deps = ["@conda//:utf8proc"],
)

cc_library(
    name = "marked_text",
    srcs = ["marked_text.cc"],
    hdrs = ["marked_text.h"],
    visibility = ["//coordinator:__subpackages__"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "pipeline",
    srcs = [
        "pipeline.cc",
        "stages/added_tokens.cc",
        "stages/bpe.cc",
        "stages/byte_spelling.cc",
        "stages/decoders.cc",
        "stages/normalizers.cc",
        "stages/pattern.cc",
        "stages/pre_tokenizers.cc",
        "stages/precompiled.cc",
        "stages/unigram.cc",
        "stages/vocabulary.cc",
    ],
    hdrs = [
        "pipeline.h",
        "stages/added_tokens.h",
        "stages/bpe.h",
        "stages/byte_spelling.h",
        "stages/decoders.h",
        "stages/normalizers.h",
        "stages/pattern.h",
        "stages/pre_tokenizers.h",
        "stages/precompiled.h",
        "stages/stages.h",
        "stages/trie.h",
        "stages/unigram.h",
        "stages/vocabulary.h",
        "tokenizer.h",
    ],
    deps = [
        ":marked_text",
        ":unicode",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:pcre2",
        "@conda//:utf8proc",
    ],
)

cc_library(
    name = "tokenizer",
    srcs = [
        "byte_level_schemes.cc",
        "byte_level_schemes.h",
        "clean_up.cc",
        "clean_up.h",
        "gguf_format.cc",
        "gguf_format.h",
        "json_formats.cc",
        "json_formats.h",
        "json_stages.cc",
        "json_stages.h",
        "json_view.cc",
        "json_view.h",
        "sentencepiece_format.cc",
        "sentencepiece_format.h",
        "tiktoken_format.cc",
        "tiktoken_format.h",
        "tokenizer.cc",
        "tokenizer_config.cc",
        "tokenizer_config.h",
        "tokenizer_file.cc",
        "tokenizer_file.h",
    ],
    hdrs = ["tokenizer.h"],
    visibility = [
        "//client:__subpackages__",
        "//coordinator:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":marked_text",
        ":pipeline",
        ":unicode",
        "//base:file",
        "//base:json",
        "//model/formats:gguf_file",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:json",
        "@conda//:protobuf",
        "@conda//:sentencepiece",
    ],
)

cc_test(
    name = "load_test",
    size = "small",
    srcs = ["load_test.cc"],
    deps = [
        ":tokenizer",
        "//base:file",
        "//base:shared_data",
        "//model/testing:fake_files",
        "@conda//:abseil",
        "@conda//:gtest",
        "@conda//:sentencepiece",
    ],
)

cc_test(
    name = "tokenizer_test",
    size = "medium",
    srcs = ["tokenizer_test.cc"],
    deps = [
        ":tokenizer",
        "//base:file",
        "//base:json",
        "//base:shared_data",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:gtest",
    ],
)
