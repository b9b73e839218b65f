load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator/http:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "openai",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//base:json",
        "//coordinator/api",
        "//coordinator/serving:engine",
        "//coordinator/text/reply",
        "@conda//:abseil",
        "@conda//:json",
    ],
)

cc_test(
    name = "openai_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":openai",
        "@conda//:gtest",
    ],
)
