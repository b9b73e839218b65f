load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "transport",
    hdrs = ["transport.h"],
    deps = [
        "//kernels:backend",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "in_process",
    testonly = True,
    srcs = ["in_process.cc"],
    hdrs = ["in_process.h"],
    deps = [
        ":transport",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)
