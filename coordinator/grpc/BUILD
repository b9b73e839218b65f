load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "grpc_front",
    srcs = [
        "call.cc",
        "call.h",
        "grpc_front.cc",
        "inference_messages.cc",
        "inference_messages.h",
        "inference_service.cc",
        "inference_service.h",
        "worker_service.cc",
        "worker_service.h",
    ],
    hdrs = ["grpc_front.h"],
    visibility = ["//coordinator:__pkg__"],
    deps = [
        "//base:access",
        "//coordinator/serving:engine",
        "//coordinator/serving:front_options",
        "//coordinator/text:tokenizer",
        "//model/protocol:control",
        "//model/protocol:wire",
        "//proto:inference_grpc",
        "//proto:worker_grpc",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:grpc",
    ],
)
