load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//cache:__subpackages__",
    "//client:__subpackages__",
    "//coordinator:__subpackages__",
    "//model:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "model_spec",
    srcs = [
        "dense_visitor.cc",
        "page_layout.cc",
        "quant_parts.cc",
    ],
    hdrs = [
        "dense_visitor.h",
        "layer_spec.h",
        "mixer_spec.h",
        "model_spec.h",
        "page_layout.h",
        "quant_parts.h",
        "weight_ref.h",
    ],
    deps = [
        ":model_part",
        "//base:tensor",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "model_part",
    hdrs = ["model_part.h"],
    deps = ["//base:tensor"],
)

cc_library(
    name = "division",
    srcs = [
        "division.cc",
        "tensor_slices.cc",
        "tensor_slices.h",
    ],
    hdrs = ["division.h"],
    deps = [
        ":model_spec",
        ":weight_views",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "weight_views",
    srcs = ["weight_views.cc"],
    hdrs = ["weight_views.h"],
    deps = [
        ":model_spec",
        "//base:tensor",
        "@conda//:glog",
    ],
)
