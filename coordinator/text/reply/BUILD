load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "reply",
    srcs = [
        "call_reader.cc",
        "call_reader.h",
        "cursor.h",
        "gemma_calls.cc",
        "gemma_calls.h",
        "harmony_parser.cc",
        "harmony_parser.h",
        "marker_parser.cc",
        "marker_parser.h",
        "nested_calls.cc",
        "nested_calls.h",
        "readings.cc",
        "readings.h",
        "reply_format.cc",
        "reply_parser.cc",
        "tagged_parser.cc",
        "tagged_parser.h",
        "tool_schema.cc",
        "tool_schema.h",
        "xml_calls.cc",
        "xml_calls.h",
    ],
    hdrs = [
        "reply_format.h",
        "reply_parser.h",
    ],
    visibility = [
        "//coordinator:__subpackages__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        "//base:json",
        "@conda//:abseil",
        "@conda//:pcre2",
    ],
)

cc_test(
    name = "reply_parser_test",
    size = "small",
    srcs = ["reply_parser_test.cc"],
    deps = [
        ":reply",
        "//base:file",
        "//base:json",
        "//base:shared_data",
        "//coordinator/text/jinja:template",
        "@conda//:abseil",
        "@conda//:gtest",
    ],
)
