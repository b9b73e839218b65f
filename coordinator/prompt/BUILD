load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//coordinator/generation:__subpackages__",
    "//coordinator/grpc:__subpackages__",
    "//coordinator/http:__subpackages__",
    "//coordinator/serving:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "prompt",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//base:file",
        "//base:json",
        "//base:thread_time",
        "//coordinator/text:marked_text",
        "//coordinator/text:tokenizer",
        "//coordinator/text:unicode",
        "//coordinator/text/jinja:template",
        "//coordinator/text/reply",
        "@conda//:abseil",
    ],
)
