load("@rules_cc//cc:defs.bzl", "cc_library")
load("//kernels/cuda:kernels.bzl", "cuda_kernels")

package(default_visibility = ["//kernels/cuda:__pkg__"])

cuda_kernels(
    name = "kernels",
    srcs = [
        "embed.cu",
        "row_product.cu",
        "tile_product.cu",
    ],
    hdrs = [
        "activation.h",
        "chunk_product.h",
        "codebook_decoders.h",
        "decoders.h",
        "inputs.h",
        "joined_decoders.h",
        "kernels.h",
        "warp_task.h",
    ],
    deps = [
        "//kernels:block_decode",
        "//kernels:packing",
        "//kernels/cuda:kernels",
    ],
)

cc_library(
    name = "products",
    srcs = [
        "launch_shapes.cc",
        "product_launcher.cc",
        "products.cc",
    ],
    hdrs = [
        "launch_shapes.h",
        "product_launcher.h",
        "products.h",
    ],
    deps = [
        ":kernels",
        "//kernels/cuda/runtime:launch_tuner",
        "//kernels/cuda/runtime:launcher",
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
        "//kernels/cuda/runtime:gpu",
        "//kernels/cuda/runtime:launch_tuner",
        "//kernels/cuda/runtime:launcher",
        "//kernels/testing:conformance",
    ],
    alwayslink = True,
)
