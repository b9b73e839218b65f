load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//coordinator/cluster:__subpackages__",
    "//coordinator/generation:__subpackages__",
    "//coordinator/grpc:__subpackages__",
    "//coordinator/http:__subpackages__",
    "//coordinator/openai:__subpackages__",
    "//coordinator/serving:__subpackages__",
    "//coordinator/testing:__subpackages__",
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
        "//model/protocol:control",
        "//model/spec:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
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
