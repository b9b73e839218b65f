load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//kernels/cuda:kernels.bzl", "EMULATION_COPTS")

package(
    default_testonly = True,
    default_visibility = ["//kernels/cuda:__subpackages__"],
)

cc_library(
    name = "intrinsics",
    srcs = [
        "block.cc",
        "warp_ops.cc",
    ],
    hdrs = [
        "block.h",
        "guarded_pages.h",
        "intrinsics.h",
        "warp_ops.h",
    ],
    copts = ["-O3"],  # Vectorises the matrix instructions.
    linkopts = ["-lubsan"],
    deps = [
        "//kernels/cuda:device_code",
        "@conda//:glog",
    ],
)

cc_library(
    name = "emulation",
    srcs = ["emulated_gpu.cc"],
    hdrs = ["emulated_gpu.h"],
    deps = [
        ":intrinsics",
        "//kernels/cuda/runtime:gpu",
    ],
)

cc_test(
    name = "emulation_test",
    size = "small",
    srcs = ["emulation_test.cc"],
    copts = EMULATION_COPTS,
    tags = ["no_asan"],
    deps = [
        ":emulation",
        "//kernels/cuda/runtime:launcher",
        "@conda//:gtest",
    ],
)
