load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "http_client",
    srcs = ["http_client.cc"],
    hdrs = ["http_client.h"],
    # Optimising cpp-httplib would double this file's compile time.
    copts = ["-O0"],
    visibility = ["//client/command:__pkg__"],
    deps = [
        "@conda//:abseil",
        "@conda//:httplib",
    ],
)

cc_library(
    name = "bench",
    srcs = [
        "grpc_target.cc",
        "load.cc",
        "openai_target.cc",
        "report.cc",
        "workload.cc",
    ],
    hdrs = [
        "load.h",
        "options.h",
        "report.h",
        "target.h",
        "workload.h",
    ],
    visibility = ["//client/command:__pkg__"],
    deps = [
        ":http_client",
        "//base:access",
        "//base:file",
        "//base:json",
        "//client",
        "@conda//:abseil",
    ],
)
