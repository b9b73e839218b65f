load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

package(default_testonly = True)

cc_library(
    name = "targets",
    srcs = [
        "request_target.cc",
        "sections.cc",
        "sections.h",
        "text_targets.cc",
        "weight_targets.cc",
    ],
    hdrs = ["targets.h"],
    deps = [
        "//base:json",
        "//cache/trace",
        "//coordinator/http:http_front",
        "//coordinator/text:tokenizer",
        "//coordinator/text/jinja:template",
        "//coordinator/text/reply",
        "//kernels/cpu:backend",
        "//model/checkpoint:load_spec",
        "//model/formats:state_dict",
        "//model/testing:fake_files",
        "//worker/testing:solo_runner",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

# Links only with --config=asan.
cc_binary(
    name = "fuzzer",
    srcs = ["fuzzer.cc"],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [
        ":targets",
        "//base:environment",
    ],
)

cc_binary(
    name = "replay",
    srcs = ["replay.cc"],
    deps = [
        ":targets",
        "//base:file",
    ],
)
