load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "reply",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "*_test.cc",
            "reply_format.h",
            "reply_parser.h",
        ],
    ),
    hdrs = [
        "reply_format.h",
        "reply_parser.h",
    ],
    visibility = [
        "//coordinator:__subpackages__",
        "//tests:__subpackages__",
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
        "//coordinator/text:unicode",
        "//coordinator/text/jinja:template",
        "@conda//:abseil",
        "@conda//:gtest",
    ],
)
