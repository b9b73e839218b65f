load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "families",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//model:__subpackages__"],
    deps = [
        "//model:model_spec",
        "//model:settings",
        "//model:tensor_table",
        "//model:weight_views",
        "@conda//:abseil",
    ],
)
