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
        "json_routes.cc",
        "router.cc",
    ],
    hdrs = [
        "browser_policy.h",
        "json_routes.h",
        "router.h",
    ],
    deps = [
        ":http_server",
        "//base:access",
        "//base:json",
        "//base:sizes",
        "//coordinator/api",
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
    srcs = [
        "http_front.cc",
        "page_files.inc",
        "page_routes.cc",
        "page_routes.h",
    ],
    hdrs = ["http_front.h"],
    deps = [
        ":http_server",
        ":router",
        "//base:json",
        "//coordinator/anthropic",
        "//coordinator/openai",
        "//coordinator/serving:engine",
        "//coordinator/serving:front_options",
        "@conda//:abseil",
    ],
)

# An entry for each file of the web page: its name and its text.
genrule(
    name = "page_files",
    srcs = glob(["page/*"]),
    outs = ["page_files.inc"],
    cmd = """
        for file in $(SRCS); do
          printf '{"/%s", R"page(' "$$(basename "$$file")"
          cat "$$file"
          echo ')page"},'
        done >$@
    """,
)
