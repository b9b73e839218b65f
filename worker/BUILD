load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "step_state",
    srcs = [
        "activations.cc",
        "dense_weights.cc",
        "step_batch.cc",
    ],
    hdrs = [
        "activations.h",
        "arena.h",
        "dense_weights.h",
        "step_batch.h",
        "step_context.h",
    ],
    deps = [
        "//base:thread_pool",
        "//cache/io:weight_reader",
        "//cache/store:importance_file",
        "//cache/trace",
        "//kernels:backend",
        "//kernels:block_decode",
        "//model/protocol:control",
        "//model/spec:model_spec",
        "//worker/transport",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "check_plan",
    srcs = ["check_plan.cc"],
    hdrs = ["check_plan.h"],
    deps = [
        "//model/protocol:control",
        "//model/spec:model_spec",
        "//worker/memory:memory_plan",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "step_runner",
    srcs = ["step_runner.cc"],
    hdrs = ["step_runner.h"],
    deps = [
        ":check_plan",
        ":step_state",
        "//cache/tiers:expert_cache",
        "//worker/layers",
        "//worker/memory:memory_plan",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "kv_loan",
    srcs = ["kv_loan.cc"],
    hdrs = ["kv_loan.h"],
    deps = [
        "//cache/tiers:expert_cache",
        "//kernels:host_stream",
        "//worker/memory:memory_plan",
    ],
)

cc_library(
    name = "sampler",
    srcs = ["sampler.cc"],
    hdrs = ["sampler.h"],
    deps = [
        "//kernels:backend",
        "//model/protocol:control",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "spill",
    srcs = [
        "page_mover.cc",
        "spill_store.cc",
    ],
    hdrs = [
        "page_mover.h",
        "spill_store.h",
    ],
    deps = [
        ":check_plan",
        "//kernels:backend",
        "//model/protocol:control",
        "//worker/memory:memory_plan",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "worker",
    srcs = [
        "held_part.cc",
        "worker.cc",
    ],
    hdrs = [
        "held_part.h",
        "worker.h",
        "worker_options.h",
    ],
    deps = [
        ":check_plan",
        ":kv_loan",
        ":spill",
        ":step_runner",
        "//base:sizes",
        "//cache/tiers:warm_start",
        "//model/budget:front_share",
        "//model/spec:division",
        "//worker/check",
        "//worker/drafts",
        "//worker/prefixes",
        "//worker/transport",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_library(
    name = "session",
    srcs = [
        "session.cc",
    ],
    hdrs = ["session.h"],
    deps = [
        ":worker",
        "//model/protocol:wire",
        "//proto:worker_grpc",
        "@conda//:glog",
    ],
)

# A program adds one of the CUDA back ends.
cc_library(
    name = "main",
    srcs = [
        "device.cc",
        "device.h",
        "main.cc",
    ],
    deps = [
        ":session",
        ":worker",
        "//base:access",
        "//base:environment",
        "//base:kv_type_names",
        "//base:logging",
        "//base:machine",
        "//base:sizes",
        "//base:version",
        "//cache/store:copies",
        "//cache/store:stamped_model",
        "//kernels/cpu:backend",
        "//kernels/cuda:api",
        "//model/checkpoint:weights_id",
        "//worker/drafts",
        "//worker/plan",
        "//worker/transport:nccl",
        "//worker/transport:ucx",
        "@conda//:cli11",
        "@conda//:glog",
    ],
    alwayslink = True,
)

cc_binary(
    name = "amoeba-worker",
    visibility = ["//visibility:public"],
    deps = [
        ":main",
        "//base:checksum",
        "//base:file",
        "//kernels/cuda:backend",
    ],
)

cc_test(
    name = "sampler_test",
    srcs = ["sampler_test.cc"],
    deps = [
        ":sampler",
        "//kernels/reference:backend",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "step_runner_test",
    srcs = ["step_runner_test.cc"],
    tags = ["threads"],
    deps = [
        ":step_runner",
        "//kernels/cpu:backend",
        "//kernels/reference:backend",
        "//kernels/testing:deferred_backend",
        "//worker/testing:solo_runner",
        "//worker/testing:tiny_model",
        "@conda//:gtest",
    ],
)

cc_test(
    name = "tiers_test",
    srcs = ["tiers_test.cc"],
    tags = ["threads"],
    deps = [
        ":spill",
        ":worker",
        "//kernels/reference:backend",
        "//kernels/testing:deferred_backend",
        "//worker/layers",
        "//worker/testing:solo_runner",
        "//worker/testing:tiny_model",
        "//worker/transport:in_process",
        "@conda//:gtest",
    ],
)
