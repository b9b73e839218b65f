load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "http_server",
    srcs = ["http_server.cc"],
    hdrs = ["http_server.h"],
    deps = [
        "//coordinator:front_options",
        "@conda//:abseil",
        "@conda//:httplib",
    ],
)

cc_library(
    name = "conversation",
    srcs = [
        "conversation.cc",
        "request_body.cc",
    ],
    hdrs = [
        "conversation.h",
        "request_body.h",
    ],
    deps = [
        "//coordinator:engine",
        "//coordinator/text/reply",
        "@conda//:abseil",
        "@conda//:json",
    ],
)

cc_test(
    name = "conversation_test",
    size = "small",
    srcs = ["conversation_test.cc"],
    deps = [
        ":conversation",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "http_front",
    srcs = [
        "chat_completions.cc",
        "common_fields.cc",
        "common_fields.h",
        "completions.cc",
        "http_front.cc",
        "native_routes.cc",
        "openai.cc",
        "openai.h",
        "routes.h",
    ],
    hdrs = ["http_front.h"],
    visibility = [
        "//coordinator:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        ":conversation",
        ":http_server",
        "//base:json",
        "//coordinator:engine",
        "//coordinator:front_options",
        "//coordinator/text/reply",
        "@conda//:abseil",
        "@conda//:json",
    ],
)
