load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "drafts",
    srcs = [
        "draft_model.cc",
        "draft_runner.cc",
    ],
    hdrs = [
        "draft_model.h",
        "draft_runner.h",
    ],
    visibility = [
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//model/checkpoint:load_spec",
        "//worker:step_runner",
        "//worker/memory:memory_plan",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "draft_runner_test",
    size = "small",
    srcs = ["draft_runner_test.cc"],
    deps = [
        ":drafts",
        "//kernels/cpu:backend",
        "//worker/testing:solo_runner",
        "//worker/testing:tiny_model",
        "@conda//:gtest",
    ],
)
