load("@rules_cc//cc:defs.bzl", "cc_library")

# What the HTTP APIs have in common.
cc_library(
    name = "api",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//coordinator/anthropic:__pkg__",
        "//coordinator/http:__pkg__",
        "//coordinator/openai:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//base:json",
        "//coordinator/serving:engine",
        "//coordinator/text/reply",
        "@conda//:abseil",
        "@conda//:json",
    ],
)
