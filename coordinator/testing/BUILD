load("@rules_cc//cc:defs.bzl", "cc_library")

package(
    default_testonly = True,
    default_visibility = [
        "//coordinator:__subpackages__",
        "//tests:__subpackages__",
    ],
)

cc_library(
    name = "workload",
    srcs = ["workload.cc"],
    hdrs = ["workload.h"],
    deps = [
        "//coordinator/scheduling:scheduler",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "fakes",
    srcs = [
        "fake_cluster.cc",
        "fake_worker.cc",
    ],
    hdrs = [
        "fake_cluster.h",
        "fake_worker.h",
    ],
    deps = [
        ":workload",
        "//base:tensor",
        "//coordinator/cluster:coordinator",
        "//model/protocol:control",
        "//model/spec:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)
