load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "transport",
    hdrs = ["transport.h"],
    deps = [
        "//kernels:backend",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "in_process",
    testonly = True,
    srcs = ["in_process.cc"],
    hdrs = ["in_process.h"],
    deps = [
        ":transport",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "ucx",
    srcs = [
        "ucx_context.cc",
        "ucx_context.h",
        "ucx_transport.cc",
        "ucx_worker.cc",
        "ucx_worker.h",
    ],
    hdrs = ["ucx_transport.h"],
    deps = [
        ":transport",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:ucx",
    ],
)

cc_library(
    name = "nccl",
    srcs = [
        "nccl_api.cc",
        "nccl_transport.cc",
    ],
    hdrs = [
        "nccl_api.h",
        "nccl_transport.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":transport",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "fake_nccl",
    testonly = True,
    srcs = ["fake_nccl.cc"],
    hdrs = ["fake_nccl.h"],
    deps = [
        ":nccl",
        "//kernels/testing:deferred_backend",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_test(
    name = "transport_test",
    size = "medium",
    srcs = ["transport_test.cc"],
    tags = ["threads"],
    deps = [
        ":fake_nccl",
        ":in_process",
        ":nccl",
        ":ucx",
        "//kernels/reference:backend",
        "//kernels/testing:deferred_backend",
        "@conda//:abseil",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "ucx_transport_test",
    size = "medium",
    srcs = ["ucx_transport_test.cc"],
    deps = [
        ":ucx",
        "//kernels/reference:backend",
        "@conda//:abseil",
        "@conda//:gtest",
    ],
)
