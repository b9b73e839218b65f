load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# Its users also link a CUDA back end, real or emulated.
cc_library(
    name = "named_backend",
    testonly = True,
    hdrs = ["named_backend.h"],
    visibility = ["//tools/gpu_check:__pkg__"],
    deps = [
        "//kernels/cpu:backend",
        "//kernels/cuda:api",
        "//kernels/reference:backend",
    ],
)

cc_binary(
    name = "decode_blocks",
    testonly = True,
    srcs = ["decode_blocks.cc"],
    deps = [
        ":named_backend",
        "//kernels/cuda:emulated_backend",
    ],
)

cc_library(
    name = "dump_logits_main",
    testonly = True,
    srcs = ["dump_logits.cc"],
    deps = [
        ":named_backend",
        "//model/checkpoint:load_spec",
        "//worker/drafts",
        "//worker/testing:solo_runner",
    ],
)

cc_binary(
    name = "read_weights",
    testonly = True,
    srcs = ["read_weights.cc"],
    deps = [
        "//cache/io:weight_reader",
        "//kernels:block_decode",
        "//model/checkpoint:load_spec",
        "//model/formats:folder_tensors",
        "//model/spec:weight_views",
        "@conda//:abseil",
    ],
)

cc_binary(
    name = "dump_logits",
    testonly = True,
    deps = [
        ":dump_logits_main",
        "//kernels/cuda:backend",
    ],
)

cc_binary(
    name = "dump_emulated_logits",
    testonly = True,
    deps = [
        ":dump_logits_main",
        "//kernels/cuda:emulated_backend",
    ],
)

cc_test(
    name = "cuda_model_test",
    srcs = [
        "cuda_decode_test.cc",
        "cuda_faults_test.cc",
        "cuda_model_test.cc",
    ],
    tags = ["no_asan"],
    deps = [
        ":named_backend",
        ":simulated_cluster",
        "//cache/tiers:expert_cache",
        "//kernels/cpu:backend",
        "//kernels/cuda:emulated_backend",
        "//kernels/testing:test_device",
        "//worker",
        "//worker/check",
        "//worker/testing:solo_runner",
        "//worker/testing:tiny_model",
        "//worker/transport:in_process",
        "@conda//:gtest",
    ],
)

cc_binary(
    name = "layout_digests",
    testonly = True,
    srcs = ["layout_digests.cc"],
    deps = [
        ":named_backend",
        ":simulated_cluster",
        "//kernels/cuda:emulated_backend",
        "//model/checkpoint:load_spec",
        "//model/spec:division",
        "@conda//:glog",
    ],
)

cc_binary(
    name = "emulated_worker",
    testonly = True,
    deps = [
        "//kernels/cuda:emulated_backend",
        "//worker:main",
    ],
)

cc_binary(
    name = "tokenizer_batch",
    testonly = True,
    srcs = ["tokenizer_batch.cc"],
    deps = [
        "//base:json",
        "//coordinator/text:tokenizer",
        "@conda//:abseil",
    ],
)

cc_binary(
    name = "template_batch",
    testonly = True,
    srcs = ["template_batch.cc"],
    copts = ["-O0"],
    deps = [
        "//base:json",
        "//coordinator/text/jinja:template",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "simulation_test",
    srcs = ["simulation_test.cc"],
    tags = ["threads"],
    deps = [
        ":simulated_cluster",
        "//model/spec:model_spec",
        "//worker/testing:tiny_model",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "simulated_cluster",
    testonly = True,
    srcs = ["simulated_cluster.cc"],
    hdrs = ["simulated_cluster.h"],
    deps = [
        "//coordinator/cluster:coordinator",
        "//coordinator/testing:workload",
        "//kernels/reference:backend",
        "//kernels/testing:deferred_backend",
        "//model/spec:model_spec",
        "//worker",
        "//worker/memory:memory_plan",
        "//worker/transport:fake_nccl",
        "//worker/transport:in_process",
        "//worker/transport:nccl",
        "@conda//:abseil",
        "@conda//:glog",
    ],
)

cc_binary(
    name = "run_op",
    testonly = True,
    srcs = ["run_op.cc"],
    copts = ["-O0"],
    deps = [
        ":named_backend",
        "//kernels/cuda:emulated_backend",
        "//kernels/testing:test_device",
        "//worker:sampler",
        "@conda//:json",
    ],
)

cc_binary(
    name = "constraint_walk",
    testonly = True,
    srcs = ["constraint_walk.cc"],
    deps = [
        "//base:json",
        "//coordinator/constraint",
        "//coordinator/text:tokenizer",
        "//coordinator/text/reply",
        "@conda//:abseil",
    ],
)
