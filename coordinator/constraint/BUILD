load("@rules_cc//cc:defs.bzl", "cc_library")

# Only programs link it, so the engine's tests need not compile XGrammar.
cc_library(
    name = "constraint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//coordinator:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//base:json",
        "//base:sizes",
        "//base:thread_time",
        "//coordinator/generation",
        "//coordinator/serving:engine",
        "//coordinator/text:unicode",
        "//coordinator/text/reply",
        "@conda//:abseil",
        "@conda//:re2",
        "@xgrammar",
    ],
)
