load("@rules_cc//cc:defs.bzl", "cc_library")

package(
    default_testonly = True,
    default_visibility = [
        "//cache:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
)

cc_library(
    name = "random_weights",
    testonly = True,
    srcs = ["random_weights.cc"],
    hdrs = ["random_weights.h"],
    deps = ["//base:tensor"],
)

cc_library(
    name = "conformance",
    testonly = True,
    srcs = [
        "conformance_test.cc",
        "test_device.cc",
        "test_device.h",
    ],
    hdrs = ["conformance.h"],
    deps = [
        ":random_weights",
        "//kernels/reference:backend",
        "@conda//:glog",
        "@conda//:gtest",
    ],
    alwayslink = True,
)
