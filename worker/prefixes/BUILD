load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "prefixes",
    srcs = [
        "page_keeper.cc",
        "prefix_folder.cc",
    ],
    hdrs = glob(["*.h"]),
    visibility = ["//worker:__pkg__"],
    deps = [
        "//base:checksum",
        "//base:sizes",
        "//base:tensor",
        "//kernels:backend",
        "//model/protocol:control",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_test(
    name = "prefix_folder_test",
    size = "small",
    srcs = ["prefix_folder_test.cc"],
    deps = [
        ":prefixes",
        "@conda//:gtest",
    ],
)
