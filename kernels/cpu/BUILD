load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# Only the instruction sets of kernels.h are compiled.
HIGHWAY_TARGETS = ["'-DHWY_DISABLED_TARGETS=(~(HWY_AVX3_DL|HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_BF16|HWY_NEON_WITHOUT_AES|HWY_EMU128))'"]

# Highway compiles each of these by having it include itself.
VECTORISED = [
    "attention.cc",
    "bf16_matmul.cc",
    "codebook_matmul.cc",
    "entry_attention.cc",
    "float_matmul.cc",
    "joined_matmul.cc",
    "fp8_matmul.cc",
    "level_matmul.cc",
    "long_block_matmul.cc",
    "low_bit_matmul.cc",
    "short_block_matmul.cc",
    "vector_kernels.cc",
]

cc_library(
    name = "kernels",
    srcs = VECTORISED + [
        "amx.cc",
        "panel_kernels.cc",
        "panel_walk.h",
    ],
    hdrs = [
        "amx.h",
        "kernels.h",
    ],
    copts = HIGHWAY_TARGETS,
    textual_hdrs = VECTORISED + glob(["*-inl.h"]),
    deps = [
        "//kernels:backend",
        "//kernels:block_decode",
        "//kernels:packing",
        "//kernels:row_ops",
        "@conda//:highway",
    ],
)

cc_library(
    name = "backend",
    srcs = [
        "backend.cc",
        "entry_runner.cc",
        "entry_runner.h",
        "matmul_runner.cc",
        "matmul_runner.h",
    ],
    hdrs = ["backend.h"],
    copts = HIGHWAY_TARGETS,
    visibility = [
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        ":kernels",
        "//base:thread_pool",
        "//kernels:backend",
        "//kernels:host_stream",
        "//kernels:row_ops",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:highway",
    ],
)

cc_test(
    name = "backend_test",
    srcs = ["backend_test.cc"],
    deps = [
        ":backend",
        "//kernels/testing:conformance",
    ],
)

cc_library(
    name = "machine_limits",
    srcs = ["machine_limits.cc"],
    hdrs = ["machine_limits.h"],
    copts = HIGHWAY_TARGETS,
    textual_hdrs = ["machine_limits.cc"],
    deps = [
        ":backend",
        ":kernels",
        "//base:bandwidth",
        "//base:thread_pool",
        "//kernels:host_stream",
        "@conda//:benchmark",
        "@conda//:highway",
    ],
)

cc_binary(
    name = "kernel_benchmark",
    testonly = True,
    srcs = ["kernel_benchmark.cc"],
    deps = [
        ":backend",
        ":machine_limits",
        "//base:machine",
        "//kernels/testing:workbench",
        "@conda//:abseil",
        "@conda//:benchmark",
        "@conda//:glog",
    ],
)
