load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//coordinator/anthropic:__pkg__",
    "//coordinator/api:__pkg__",
    "//coordinator/constraint:__pkg__",
    "//coordinator/grpc:__subpackages__",
    "//coordinator/http:__subpackages__",
    "//coordinator/openai:__subpackages__",
    "//coordinator/serving:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "generation",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//base:json",
        "//coordinator/cluster:metrics",
        "//coordinator/prompt",
        "//coordinator/scheduling:scheduler",
        "//coordinator/text:tokenizer",
        "//coordinator/text/reply",
        "//model/formats:gguf_file",
        "//model/protocol:control",
        "//model/spec:model_spec",
        "@conda//:abseil",
    ],
)
