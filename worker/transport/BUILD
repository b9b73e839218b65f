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

cc_test(
    name = "transport_test",
    size = "medium",
    srcs = ["transport_test.cc"],
    deps = [
        ":in_process",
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
