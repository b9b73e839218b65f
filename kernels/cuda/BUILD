load("@cuda//:toolkit.bzl", "HAVE_CUDA")
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":kernels.bzl", "cuda_kernels")

package(default_visibility = [":__subpackages__"])

USERS = [
    "//cache:__subpackages__",
    "//kernels:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//worker:__subpackages__",
]

# A program that uses this links either :backend or :emulated_backend.
cc_library(
    name = "api",
    hdrs = ["backend.h"],
    visibility = USERS,
    deps = ["//kernels:backend"],
)

cc_library(
    name = "backend",
    srcs = [] if HAVE_CUDA else ["no_toolkit.cc"],
    visibility = USERS,
    deps = [":api"] + ([
        ":host_code",
        ":kernels_gpu",
        ":runtime_gpu",
    ] if HAVE_CUDA else []),
)

cc_library(
    name = "emulated_backend",
    testonly = True,
    visibility = USERS,
    deps = [
        ":host_code",
        ":kernels_emulated",
        "//kernels/cuda/emulation",
    ],
)

cc_library(
    name = "device_code",
    hdrs = [
        "device_code.h",
        "kernel.h",
        "ptx.h",
    ],
    deps = ["//kernels:backend"],
)

cuda_kernels(
    name = "kernels",
    srcs = glob(["*.cu"]),
    hdrs = glob(["*_kernels.h"]) + ["rank.h"],
)

cc_library(
    name = "gpu",
    hdrs = ["gpu.h"],
    deps = [
        ":api",
        ":device_code",
    ],
)

cc_library(
    name = "runtime_gpu",
    srcs = ["runtime_gpu.cc"],
    deps = [
        ":gpu",
        "//base:machine",
        "//base:sizes",
        "@cuda//:runtime",
    ],
)

cc_library(
    name = "launcher",
    srcs = ["launcher.cc"],
    hdrs = ["launcher.h"],
    deps = [
        ":gpu",
        "@conda//:glog",
    ],
)

cc_library(
    name = "host_code",
    srcs = [
        "attention_runner.cc",
        "attention_runner.h",
        "backend.cc",
        "stream.cc",
        "stream.h",
    ],
    deps = [
        ":kernels",
        ":launcher",
        "//kernels:packing",
        "//kernels:row_ops",
    ],
)

cc_library(
    name = "backend_tests",
    testonly = True,
    srcs = ["backend_test.cc"],
    deps = [
        ":launcher",
        "//kernels/reference:backend",
        "//kernels/testing:conformance",
    ],
    alwayslink = True,
)

cc_test(
    name = "backend_test",
    deps = [
        ":backend_tests",
        ":emulated_backend",
    ],
)

# The same tests on the first GPU. They fail if there is none.
cc_binary(
    name = "gpu_test",
    testonly = True,
    visibility = USERS,
    deps = [
        ":backend",
        ":backend_tests",
    ],
)
