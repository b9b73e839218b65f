load("@rules_cc//cc:defs.bzl", "cc_library")
load("//kernels/cuda:kernels.bzl", "cuda_kernels")

package(default_visibility = ["//kernels/cuda:__pkg__"])

cuda_kernels(
    name = "kernels",
    srcs = [
        "embed.cu",
        "multiply.cu",
    ],
    hdrs = [
        "chunk_product.h",
        "decoders.h",
        "inputs.h",
        "kernels.h",
    ],
    deps = ["//kernels:packing"],
)

cc_library(
    name = "products",
    srcs = [
        "launch_shapes.cc",
        "products.cc",
    ],
    hdrs = [
        "launch_shapes.h",
        "products.h",
    ],
    deps = [
        ":kernels",
        "//kernels/cuda:launch_tuner",
        "//kernels/cuda:launcher",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

# These also run on a GPU, in //kernels/cuda:gpu_test.
cc_library(
    name = "tests",
    testonly = True,
    srcs = ["products_test.cc"],
    deps = [
        ":kernels",
        "//kernels/cuda:gpu",
        "//kernels/cuda:launch_tuner",
        "//kernels/cuda:launcher",
        "//kernels/testing:conformance",
    ],
    alwayslink = True,
)
