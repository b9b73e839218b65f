load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

# Values and everything that the language can do with them.
cc_library(
    name = "runtime",
    srcs = [
        "access.cc",
        "arguments.cc",
        "filters.cc",
        "formatting.cc",
        "globals.cc",
        "objects.cc",
        "operators.cc",
        "predicates.cc",
        "printing.cc",
        "sequence_filters.cc",
        "string_methods.cc",
        "unicode.cc",
        "value.cc",
    ],
    hdrs = [
        "access.h",
        "arguments.h",
        "builtins.h",
        "error.h",
        "formatting.h",
        "globals.h",
        "limits.h",
        "objects.h",
        "operators.h",
        "printing.h",
        "string_methods.h",
        "unicode.h",
        "value.h",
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
        "thread_time.h",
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
