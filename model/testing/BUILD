load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "fake_files",
    testonly = True,
    srcs = ["fake_files.cc"],
    hdrs = ["fake_files.h"],
    visibility = [
        "//coordinator/text:__pkg__",
        "//model:__subpackages__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        "//base:file",
        "//base:tensor",
        "//model/checkpoint:load_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)
