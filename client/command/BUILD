load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "child",
    srcs = ["child.cc"],
    hdrs = [
        "child.h",
    ],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "programs",
    srcs = ["programs.cc"],
    hdrs = ["programs.h"],
    visibility = ["//client:__pkg__"],
    deps = [
        ":child",
        "//base:environment",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "gpus",
    srcs = ["gpus.cc"],
    hdrs = ["gpus.h"],
    deps = [
        ":programs",
        "//base:sizes",
        "//base:tensor",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "gpus_test",
    size = "small",
    srcs = ["gpus_test.cc"],
    deps = [
        ":gpus",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "hub",
    srcs = [
        "hub/gguf_headers.cc",
        "hub/gguf_headers.h",
        "hub/hub.cc",
        "hub/hub_files.cc",
        "hub/hub_files.h",
        "hub/hub_snapshot.cc",
        "hub/hub_snapshot.h",
    ],
    hdrs = ["hub/hub.h"],
    deps = [
        ":child",
        ":programs",
        "//base:checksum",
        "//base:environment",
        "//base:file",
        "//base:json",
        "//base:user_cache",
        "//model/formats:gguf_file",
        "//model/formats:small_files",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "offload_folder",
    srcs = ["offload_folder.cc"],
    hdrs = ["offload_folder.h"],
    deps = [
        "//base:machine",
        "//base:sizes",
        "//cache/store:stamped_model",
        "//cache/store:store_matcher",
        "//model/checkpoint:load_spec",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "launcher",
    srcs = [
        "launch_plan.cc",
        "launcher.cc",
        "layout_choice.cc",
        "layout_choice.h",
        "loading_bar.cc",
        "machine_shares.cc",
        "machine_shares.h",
    ],
    hdrs = [
        "launch_plan.h",
        "launcher.h",
        "loading_bar.h",
    ],
    deps = [
        ":child",
        ":gpus",
        ":hub",
        ":offload_folder",
        ":programs",
        "//base:access",
        "//base:environment",
        "//base:json",
        "//base:machine",
        "//base:sizes",
        "//base:tensor",
        "//base:topology",
        "//client",
        "@conda//:abseil",
        "@conda//:glog",
        "@conda//:indicators",
    ],
)

cc_library(
    name = "verbs",
    srcs = [
        "bench.cc",
        "calibration.cc",
        "calibration.h",
        "connect.cc",
        "connect.h",
        "plan.cc",
        "prepare.cc",
        "replay.cc",
        "run/run.cc",
        "run/terminal.cc",
        "run/terminal.h",
        "serve.cc",
        "status.cc",
        "template.cc",
        "tokenize.cc",
        "typed_text.h",
    ],
    hdrs = ["verbs.h"],
    visibility = ["//client:__pkg__"],
    deps = [
        ":hub",
        ":launcher",
        ":offload_folder",
        ":programs",
        "//base:access",
        "//base:checksum",
        "//base:file",
        "//base:json",
        "//base:machine",
        "//base:sizes",
        "//cache/store:store_writer",
        "//cache/trace",
        "//client",
        "//client/command/bench",
        "//client/command/bench:http_client",
        "//coordinator/text:tokenizer",
        "//coordinator/text/jinja:template",
        "//model/checkpoint:load_spec",
        "@conda//:abseil",
        "@conda//:edit",
    ],
)
