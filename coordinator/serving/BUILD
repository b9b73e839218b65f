load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//coordinator/anthropic:__pkg__",
    "//coordinator/api:__pkg__",
    "//coordinator/constraint:__pkg__",
    "//coordinator/grpc:__subpackages__",
    "//coordinator/http:__subpackages__",
    "//coordinator/openai:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "front_options",
    hdrs = ["front_options.h"],
    deps = [
        "//base:access",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "allowance",
    srcs = [
        "allowance.cc",
        "request_cost.cc",
    ],
    hdrs = [
        "allowance.h",
        "request_cost.h",
    ],
    deps = [
        "//base:json",
        "//base:sizes",
        "//coordinator/generation",
        "//coordinator/prompt",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "refusal_log",
    srcs = ["refusal_log.cc"],
    hdrs = ["refusal_log.h"],
    deps = [
        "//coordinator/prompt",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "engine",
    srcs = [
        "engine.cc",
        "inbox.cc",
    ],
    hdrs = [
        "engine.h",
        "guide.h",
        "inbox.h",
    ],
    deps = [
        ":allowance",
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
    srcs = [
        "allowance_test.cc",
        "engine_test.cc",
    ],
    tags = ["threads"],
    deps = [
        ":engine",
        "//coordinator/testing:fakes",
        "@conda//:gtest",
    ],
)
