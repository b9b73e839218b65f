load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "scheduler",
    srcs = [
        "draft_budget.cc",
        "drafter.cc",
        "page_pool.cc",
        "scheduler.cc",
        "scheduler_pages.cc",
        "scheduler_rows.cc",
        "spill_gate.cc",
    ],
    hdrs = [
        "draft_budget.h",
        "drafter.h",
        "page_pool.h",
        "recent_ratio.h",
        "scheduler.h",
        "sequence.h",
        "spill_gate.h",
    ],
    deps = [
        "//base:tensor",
        "//model:control",
        "//model:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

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
    deps = ["//model:control"],
)

cc_library(
    name = "coordinator",
    srcs = [
        "coordinator.cc",
        "coordinator_status.cc",
        "epoch.cc",
        "roster.cc",
    ],
    hdrs = [
        "coordinator.h",
        "epoch.h",
        "roster.h",
        "server_status.h",
    ],
    deps = [
        ":placement",
        ":scheduler",
        "//base:tensor",
        "//model:control",
        "//model:model_spec",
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

cc_library(
    name = "front_options",
    hdrs = ["front_options.h"],
    deps = ["//base:access"],
)

cc_library(
    name = "engine",
    srcs = [
        "chat_format.cc",
        "engine.cc",
        "inbox.cc",
        "languages.cc",
        "output_builder.cc",
        "request_builder.cc",
        "request_json.cc",
        "stop_matcher.cc",
    ],
    hdrs = [
        "chat_format.h",
        "engine.h",
        "generation.h",
        "inbox.h",
        "languages.h",
        "output_builder.h",
        "request_builder.h",
        "request_error.h",
        "request_json.h",
        "stop_matcher.h",
    ],
    deps = [
        ":coordinator",
        ":metrics",
        ":scheduler",
        "//base:file",
        "//base:json",
        "//coordinator/text:tokenizer",
        "//coordinator/text/jinja:template",
        "//model:control",
        "//model:model_spec",
        "@conda//:abseil",
    ],
)

cc_binary(
    name = "amoeba-coordinator",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":engine",
        ":front_options",
        "//base:access",
        "//base:environment",
        "//base:logging",
        "//base:version",
        "//coordinator/grpc:grpc_front",
        "//coordinator/http:http_front",
        "//model:load_spec",
        "@conda//:abseil",
        "@conda//:cli11",
    ],
)

cc_binary(
    name = "scheduler_benchmark",
    testonly = True,
    srcs = ["scheduler_benchmark.cc"],
    deps = [
        ":scheduler",
        "@conda//:benchmark",
    ],
)

cc_test(
    name = "scheduler_test",
    size = "small",
    srcs = [
        "page_pool_test.cc",
        "scheduler_test.cc",
        "speculation_test.cc",
    ],
    deps = [
        ":scheduler",
        "@conda//:gtest",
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
    srcs = ["coordinator_test.cc"],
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

cc_test(
    name = "engine_test",
    size = "small",
    srcs = ["engine_test.cc"],
    tags = ["threads"],
    deps = [
        ":engine",
        "//coordinator/testing:fakes",
        "@conda//:gtest",
    ],
)
