load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

# Values and everything that the language can do with them.
cc_library(
    name = "runtime",
    srcs = [
        "runtime/access.cc",
        "runtime/arguments.cc",
        "runtime/filters.cc",
        "runtime/formatting.cc",
        "runtime/globals.cc",
        "runtime/objects.cc",
        "runtime/operators.cc",
        "runtime/predicates.cc",
        "runtime/printing.cc",
        "runtime/sequence_filters.cc",
        "runtime/string_methods.cc",
        "runtime/unicode.cc",
        "runtime/value.cc",
    ],
    hdrs = [
        "runtime/access.h",
        "runtime/arguments.h",
        "runtime/builtins.h",
        "runtime/error.h",
        "runtime/formatting.h",
        "runtime/globals.h",
        "runtime/limits.h",
        "runtime/objects.h",
        "runtime/operators.h",
        "runtime/printing.h",
        "runtime/string_methods.h",
        "runtime/unicode.h",
        "runtime/value.h",
    ],
    copts = ["-O1"],
    deps = [
        "//coordinator/text:marked_text",
        "//coordinator/text:unicode",
        "@conda//:abseil",
        "@conda//:utf8proc",
    ],
)

cc_library(
    name = "template",
    srcs = [
        "evaluator.cc",
        "evaluator.h",
        "expression_parser.cc",
        "expression_parser.h",
        "lexer.cc",
        "lexer.h",
        "parser.cc",
        "parser.h",
        "renderer.cc",
        "renderer.h",
        "shadowing.cc",
        "shadowing.h",
        "syntax.h",
        "template.cc",
        "token_stream.h",
    ],
    hdrs = [
        "template.h",
    ],
    copts = ["-O1"],
    visibility = [
        "//client:__subpackages__",
        "//coordinator:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":runtime",
        "//base:json",
        "//base:thread_time",
        "//coordinator/text:marked_text",
        "//coordinator/text:unicode",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "template_test",
    size = "small",
    srcs = ["template_test.cc"],
    deps = [
        ":runtime",
        ":template",
        "//base:json",
        "//coordinator/text:unicode",
        "@conda//:abseil",
        "@conda//:gtest",
    ],
)
