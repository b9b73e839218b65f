load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cache:__subpackages__",
    "//client:__subpackages__",
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "control",
    hdrs = [
        "control.h",
        "placement.h",
        "step_plan.h",
    ],
    deps = [
        "//base:cache_counters",
        "//base:tensor",
        "//model/spec:model_part",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "wire",
    srcs = ["wire.cc"],
    hdrs = ["wire.h"],
    deps = [
        ":control",
        "//base:members",
        "//proto:worker_grpc",
        "@conda//:glog",
    ],
)

cc_test(
    name = "wire_test",
    size = "small",
    srcs = ["wire_test.cc"],
    tags = ["no_asan"],
    deps = [
        ":wire",
        "//base:members",
        "@conda//:gtest",
    ],
)
