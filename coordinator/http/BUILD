load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//tests:__subpackages__",
])

cc_library(
    name = "http_server",
    srcs = ["http_server.cc"],
    hdrs = ["http_server.h"],
    deps = [
        "//coordinator/serving:front_options",
        "@conda//:abseil",
        "@conda//:httplib",
    ],
)

cc_library(
    name = "http_front",
    srcs = [
        "error_response.cc",
        "http_front.cc",
    ],
    hdrs = [
        "error_response.h",
        "http_front.h",
    ],
    deps = [
        ":http_server",
        "//base:json",
        "//coordinator/openai",
        "//coordinator/serving:engine",
        "//coordinator/serving:front_options",
        "@conda//:abseil",
        "@conda//:json",
    ],
)
