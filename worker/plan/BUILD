load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "speed_model",
    srcs = ["speed_model.cc"],
    hdrs = ["speed_model.h"],
    deps = ["//model/spec:model_spec"],
)

cc_test(
    name = "speed_model_test",
    size = "small",
    srcs = ["speed_model_test.cc"],
    deps = [
        ":speed_model",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "plan",
    srcs = [
        "compute_probe.cc",
        "compute_probe.h",
        "disk_probe.cc",
        "disk_probe.h",
        "forecast.cc",
        "forecast_json.cc",
        "traced_hits.cc",
        "traced_hits.h",
    ],
    hdrs = [
        "described_gpu.h",
        "forecast.h",
    ],
    visibility = ["//worker:__pkg__"],
    deps = [
        ":speed_model",
        "//base:bandwidth",
        "//base:file",
        "//base:json",
        "//base:machine",
        "//cache/io:weight_reader",
        "//cache/policy:expert_sizes",
        "//cache/tiers:expert_cache",
        "//cache/trace",
        "//kernels:backend",
        "//model/checkpoint:assumed_types",
        "//model/checkpoint:load_spec",
        "//model/protocol:control",
        "//model/spec:division",
        "//model/spec:model_spec",
        "//worker",
        "//worker:step_state",
        "//worker/drafts",
        "//worker/memory:memory_plan",
        "@conda//:abseil",
    ],
)
