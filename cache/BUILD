load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//client:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "weight_reader",
    srcs = ["weight_reader.cc"],
    hdrs = ["weight_reader.h"],
    deps = [
        "//base:tensor",
        "//kernels:backend",
        "//model:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "bookkeeping",
    srcs = [
        "eviction_policy.cc",
        "load_queue.cc",
        "slot_table.cc",
    ],
    hdrs = [
        "eviction_policy.h",
        "expert_id.h",
        "load_queue.h",
        "slot_table.h",
    ],
    deps = [
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "expert_cache",
    srcs = ["expert_cache.cc"],
    hdrs = ["expert_cache.h"],
    deps = [
        ":bookkeeping",
        ":weight_reader",
        "//base:tensor",
        "//kernels:backend",
        "//model:control",
        "//model:model_spec",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)
