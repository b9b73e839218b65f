load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "amoeba-coordinator",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//base:access",
        "//base:environment",
        "//base:kv_type_names",
        "//base:logging",
        "//base:machine",
        "//base:sizes",
        "//base:version",
        "//cache/store:served_weights",
        "//coordinator/constraint",
        "//coordinator/grpc:grpc_front",
        "//coordinator/http:http_front",
        "//coordinator/serving:engine",
        "//coordinator/serving:front_options",
        "//model/budget:front_share",
        "@conda//:abseil",
        "@conda//:cli11",
    ],
)
