load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "backend",
    hdrs = [
        "backend.h",
        "op_types.h",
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
