load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "reply",
    srcs = ["reply_format.cc"],
    hdrs = [
        "reply_format.h",
        "reply_parser.h",
    ],
    visibility = ["//coordinator:__subpackages__"],
    deps = ["@conda//:abseil"],
)
