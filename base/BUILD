load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        ":file",
        "@conda//:abseil",
        "@conda//:json",
    ],
)

cc_library(
    name = "tensor",
    hdrs = [
        "half.h",
        "round.h",
        "tensor.h",
        "weight_type.h",
    ],
)

cc_library(
    name = "shared_data",
    testonly = True,
    hdrs = ["shared_data.h"],
)
