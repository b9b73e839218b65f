load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "generate",
    srcs = ["generate.cc"],
    deps = [
        "//client",
        "@conda//:abseil",
    ],
)

cc_binary(
    name = "kernel_benchmark",
    testonly = True,
    srcs = [
        "kernel_benchmark.cc",
        "vendor.cc",
        "vendor.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        "//kernels/cuda:backend",
        "//kernels/testing:workbench",
        "//tests/programs:named_backend",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)
