load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cache/tiers:__subpackages__",
    "//cache/trace:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "bookkeeping",
    srcs = [
        "eviction_policy.cc",
        "load_queue.cc",
        "prefetcher.cc",
        "routing_history.cc",
        "slot_table.cc",
    ],
    hdrs = [
        "eviction_policy.h",
        "expert_id.h",
        "load_queue.h",
        "prefetcher.h",
        "routing_history.h",
        "slot_table.h",
    ],
    deps = [
        "//base:tensor",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "expert_sizes",
    hdrs = ["expert_sizes.h"],
    deps = ["//model/spec:model_spec"],
)

cc_test(
    name = "bookkeeping_test",
    size = "small",
    srcs = [
        "load_queue_test.cc",
        "prefetcher_test.cc",
    ],
    deps = [
        ":bookkeeping",
        "@conda//:abseil",
        "@conda//:gtest",
    ],
)
