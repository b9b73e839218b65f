load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//coordinator/generation:__subpackages__",
    "//coordinator/grpc:__subpackages__",
    "//coordinator/http:__subpackages__",
    "//coordinator/serving:__subpackages__",
    "//coordinator/testing:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "placement",
    srcs = [
        "rebalancer.cc",
        "sharding.cc",
    ],
    hdrs = [
        "rebalancer.h",
        "sharding.h",
    ],
    deps = ["//model/protocol:control"],
)

cc_library(
    name = "coordinator",
    srcs = [
        "coordinator.cc",
        "coordinator_status.cc",
        "coordinator_steps.cc",
        "epoch.cc",
        "roster.cc",
        "team.cc",
    ],
    hdrs = [
        "coordinator.h",
        "epoch.h",
        "roster.h",
        "server_status.h",
        "team.h",
    ],
    deps = [
        ":placement",
        "//base:tensor",
        "//coordinator/scheduling:scheduler",
        "//model/checkpoint:weights_id",
        "//model/protocol:control",
        "//model/spec:division",
        "//model/spec:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    deps = [
        ":coordinator",
        "@conda//:abseil",
        "@conda//:prometheus",
    ],
)

cc_test(
    name = "placement_test",
    size = "small",
    srcs = ["placement_test.cc"],
    deps = [
        ":placement",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "coordinator_test",
    size = "small",
    srcs = [
        "coordinator_test.cc",
        "team_test.cc",
    ],
    deps = [
        ":coordinator",
        "//coordinator/testing:fakes",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "metrics_test",
    size = "small",
    srcs = ["metrics_test.cc"],
    deps = [
        ":metrics",
        "@conda//:gtest",
    ],
)
