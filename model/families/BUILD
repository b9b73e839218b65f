load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "families",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    visibility = ["//model:__subpackages__"],
    deps = [
        "//model/formats:settings",
        "//model/formats:tensor_table",
        "//model/spec:model_spec",
        "//model/spec:weight_views",
        "@conda//:abseil",
    ],
)
