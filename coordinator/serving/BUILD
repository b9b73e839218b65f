load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//coordinator/grpc:__subpackages__",
    "//coordinator/http:__subpackages__",
    "//coordinator/openai:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "front_options",
    hdrs = ["front_options.h"],
    deps = ["//base:access"],
)

cc_library(
    name = "engine",
    srcs = [
        "engine.cc",
        "inbox.cc",
    ],
    hdrs = [
        "engine.h",
        "inbox.h",
    ],
    deps = [
        "//coordinator/cluster:coordinator",
        "//coordinator/cluster:metrics",
        "//coordinator/generation",
        "//coordinator/scheduling:scheduler",
        "//model/protocol:control",
        "//model/spec:model_spec",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "engine_test",
    size = "small",
    srcs = ["engine_test.cc"],
    tags = ["threads"],
    deps = [
        ":engine",
        "//coordinator/testing:fakes",
        "@conda//:gtest",
    ],
)
