load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "client",
    srcs = [
        "client.cc",
        "resumption.cc",
        "resumption.h",
    ],
    hdrs = [
        "client.h",
        "types.h",
    ],
    deps = [
        "//base:cache_counters",
        "//base:tensor",
        "//proto:inference_grpc",
        "@conda//:abseil",
        "@conda//:grpc",
    ],
)

cc_test(
    name = "client_test",
    size = "small",
    srcs = ["client_test.cc"],
    tags = ["no_asan"],
    deps = [
        ":client",
        "//proto:inference_grpc",
        "@conda//:grpc",
        "@conda//:gtest",
    ],
)

cc_binary(
    name = "amoeba",
    srcs = ["main.cc"] + glob(["flags/*.h"]),
    # Optimising CLI11 would triple this file's compile time, for no gain.
    copts = ["-O0"],
    data = [
        "//coordinator:amoeba-coordinator",
        "//worker:amoeba-worker",
    ],
    deps = [
        "//base:access",
        "//base:commit",
        "//base:kv_type_names",
        "//base:logging",
        "//base:tensor",
        "//base:version",
        "//client/command:programs",
        "//client/command:verbs",
        "@conda//:abseil",
        "@conda//:cli11",
    ],
)
