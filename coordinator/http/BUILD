load("@rules_cc//cc:defs.bzl", "cc_library")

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
    name = "http_front",
    srcs = [
        "chat_completions.cc",
        "common_fields.cc",
        "common_fields.h",
        "completions.cc",
        "conversation.cc",
        "conversation.h",
        "http_front.cc",
        "native_routes.cc",
        "openai.cc",
        "openai.h",
        "request_body.cc",
        "request_body.h",
        "routes.h",
    ],
    hdrs = ["http_front.h"],
    visibility = [
        "//coordinator:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        ":http_server",
        "//base:json",
        "//coordinator:engine",
        "//coordinator:front_options",
        "//coordinator/text/reply",
        "@conda//:abseil",
        "@conda//:json",
    ],
)
