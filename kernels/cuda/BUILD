load("@cuda//:toolkit.bzl", "HAVE_CUDA")
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":kernels.bzl", "cuda_kernels")

package(default_visibility = [":__subpackages__"])

USERS = [
    "//kernels:__subpackages__",
    "//tests:__subpackages__",
    "//tools/gpu_check:__pkg__",
    "//worker:__pkg__",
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
        "//kernels/cuda/runtime:runtime_gpu",
        "//kernels/cuda/products:kernels_gpu",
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
        "//kernels/cuda/products:kernels_emulated",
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
    hdrs = glob(["*_kernels.h"]) + [
        "kv_pages.h",
        "norm.h",
        "rank.h",
        "route.h",
        "row_steps.h",
    ],
)

cc_library(
    name = "host_code",
    srcs = [
        "attention_runner.cc",
        "attention_runner.h",
        "backend.cc",
        "entry_runner.cc",
        "entry_runner.h",
        "stream.cc",
        "stream.h",
    ],
    deps = [
        ":kernels",
        "//kernels:packing",
        "//kernels:row_ops",
        "//kernels/cuda/products",
        "//kernels/cuda/runtime:launcher",
    ],
)

cc_library(
    name = "backend_tests",
    testonly = True,
    srcs = ["backend_test.cc"],
    deps = [
        "//kernels/cpu:backend",
        "//kernels/cuda/runtime:launcher",
        "//kernels/reference:backend",
        "//kernels/testing:conformance",
    ],
    alwayslink = True,
)

cc_test(
    name = "backend_test",
    tags = ["no_asan"],
    deps = [
        ":backend_tests",
        ":emulated_backend",
        "//kernels/cuda/products:tests",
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
    ] + (["//kernels/cuda/products:tests"] if HAVE_CUDA else []),
)
