load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//kernels:__subpackages__"])

cc_library(
    name = "backend",
    srcs = ["fused_ops.cc"],
    hdrs = [
        "backend.h",
        "entries.h",
        "narrow_rows.h",
        "op_types.h",
        "scalar_steps.h",
    ],
    visibility = [
        "//cache:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//base:tensor",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "block_decode",
    srcs = ["block_decode.cc"],
    hdrs = [
        "block_decode.h",
        "codebook_entries.h",
        "codebook_formats.h",
    ],
    visibility = [
        "//cache:__subpackages__",
        "//kernels:__subpackages__",
        "//tests/programs:__pkg__",
        "//worker:__subpackages__",
    ],
    deps = ["//base:tensor"],
)

cc_library(
    name = "host_stream",
    srcs = [
        "host_stream.cc",
        "row_sampler.cc",
    ],
    hdrs = [
        "host_stream.h",
        "row_sampler.h",
    ],
    visibility = [
        "//cache/tiers:__pkg__",
        "//kernels:__subpackages__",
        "//worker:__pkg__",
    ],
    deps = [
        ":backend",
        ":row_ops",
        "@conda//:abseil",
        "@conda//:highway",
    ],
)

cc_library(
    name = "packing",
    srcs = ["packing.cc"],
    hdrs = ["packing.h"],
    # Wider vectors than these would only wait for memory.
    copts = ["'-DHWY_DISABLED_TARGETS=(~(HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128))'"],
    textual_hdrs = ["packing.cc"],
    deps = [
        ":block_decode",
        "//base:tensor",
        "@conda//:highway",
    ],
)

cc_library(
    name = "row_ops",
    srcs = ["row_ops.cc"],
    hdrs = ["row_ops.h"],
    deps = [":backend"],
)

cc_library(
    name = "block_encode",
    srcs = [
        "block_encode.cc",
        "block_fit.cc",
        "codebook_fit.cc",
        "fit_lanes.h",
    ],
    hdrs = [
        "block_encode.h",
        "block_fit.h",
    ],
    visibility = ["//cache:__subpackages__"],
    deps = [
        ":block_decode",
        "//base:tensor",
        "@conda//:glog",
    ],
)

cc_library(
    name = "random_weights",
    srcs = ["random_weights.cc"],
    hdrs = ["random_weights.h"],
    visibility = [
        "//cache:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = ["//base:tensor"],
)

cc_library(
    name = "scalar_activation",
    hdrs = ["scalar_activation.h"],
    visibility = [
        "//kernels:__subpackages__",
        "//worker/layers:__pkg__",
    ],
    deps = ["//base:tensor"],
)
