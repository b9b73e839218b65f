load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "anthropic",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//coordinator/http:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//base:json",
        "//coordinator/api",
        "@conda//:abseil",
    ],
)
