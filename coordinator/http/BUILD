load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "http_server",
    srcs = [
        "connection.cc",
        "connection.h",
        "connection_pool.cc",
        "connection_pool.h",
        "http_server.cc",
    ],
    hdrs = ["http_server.h"],
    deps = [
        "//coordinator/serving:allowance",
        "//coordinator/serving:front_options",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:httplib",
    ],
)

# What an API builds its routes from.
cc_library(
    name = "router",
    srcs = [
        "browser_policy.cc",
        "error_response.cc",
        "json_routes.cc",
        "router.cc",
    ],
    hdrs = [
        "browser_policy.h",
        "error_response.h",
        "json_routes.h",
        "router.h",
    ],
    deps = [
        ":http_server",
        "//base:access",
        "//base:json",
        "//base:sizes",
        "//coordinator/openai",
        "//coordinator/serving:allowance",
        "//coordinator/serving:engine",
        "//coordinator/serving:front_options",
        "//coordinator/serving:refusal_log",
        "@conda//:abseil",
        "@conda//:json",
    ],
)

cc_library(
    name = "http_front",
    srcs = ["http_front.cc"],
    hdrs = ["http_front.h"],
    deps = [
        ":http_server",
        ":router",
        "//coordinator/openai",
        "//coordinator/serving:engine",
        "//coordinator/serving:front_options",
        "@conda//:abseil",
    ],
)
