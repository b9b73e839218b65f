load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "front_share",
    srcs = ["front_share.cc"],
    hdrs = ["front_share.h"],
    visibility = [
        "//coordinator:__pkg__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//base:sizes",
        "//model/spec:model_spec",
        "@conda//:abseil",
    ],
)
