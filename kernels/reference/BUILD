load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "backend",
    testonly = True,
    srcs = [
        "backend.cc",
        "entries.cc",
        "entries.h",
    ],
    hdrs = ["backend.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//kernels:backend",
        "//kernels:block_decode",
        "//kernels:host_stream",
        "//kernels:row_ops",
        "//kernels:scalar_activation",
    ],
)
