load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(
    default_testonly = True,
    default_visibility = [
        "//cache:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//tools/gpu_check:__pkg__",
        "//worker:__subpackages__",
    ],
)

cc_library(
    name = "workbench",
    testonly = True,
    srcs = ["workbench.cc"],
    hdrs = ["workbench.h"],
    deps = [
        "//kernels:backend",
        "//kernels:random_weights",
    ],
)

cc_library(
    name = "test_device",
    srcs = ["test_device.cc"],
    hdrs = ["test_device.h"],
    deps = [
        "//kernels:backend",
        "//kernels:random_weights",
        "@conda//:glog",
    ],
)

cc_library(
    name = "conformance",
    testonly = True,
    srcs = [
        "chunks.cc",
        "chunks.h",
        "conformance_test.cc",
        "entries_test.cc",
        "fused_test.cc",
        "products_test.cc",
        "rows_test.cc",
        "sequences_test.cc",
    ],
    hdrs = [
        "conformance.h",
    ],
    deps = [
        ":test_device",
        "//kernels:packing",
        "//kernels:random_weights",
        "//kernels/reference:backend",
        "@conda//:glog",
        "@conda//:gtest",
    ],
    alwayslink = True,
)

cc_library(
    name = "deferred_backend",
    testonly = True,
    srcs = [
        "deferred_backend.cc",
        "deferred_scheduler.h",
        "guarded_memory.cc",
        "guarded_memory.h",
    ],
    hdrs = ["deferred_backend.h"],
    visibility = [
        "//cache:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//kernels:backend",
        "//kernels:host_stream",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_test(
    name = "deferred_backend_test",
    size = "small",
    srcs = ["deferred_backend_test.cc"],
    deps = [
        ":deferred_backend",
        "//kernels/reference:backend",
        "@conda//:gtest",
    ],
)
