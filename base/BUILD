load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "access",
    srcs = ["access.cc"],
    hdrs = ["access.h"],
    deps = [
        ":file",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "bandwidth",
    srcs = ["system/bandwidth.cc"],
    hdrs = ["system/bandwidth.h"],
    deps = [":thread_pool"],
)

cc_library(
    name = "environment",
    hdrs = ["environment.h"],
)

cc_library(
    name = "user_cache",
    hdrs = ["user_cache.h"],
    deps = [":environment"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        ":file",
        "@conda//:abseil",
        "@conda//:json",
    ],
)

cc_library(
    name = "tensor",
    hdrs = [
        "activation.h",
        "half.h",
        "round.h",
        "routing.h",
        "sampling_params.h",
        "tensor.h",
        "token_mask.h",
        "weight_type.h",
    ],
)

cc_library(
    name = "shared_data",
    testonly = True,
    hdrs = ["testing/shared_data.h"],
)

cc_library(
    name = "logging",
    srcs = ["logging.cc"],
    hdrs = ["logging.h"],
    deps = ["@conda//:glog"],
)

cc_library(
    name = "machine",
    srcs = ["system/machine.cc"],
    hdrs = ["system/machine.h"],
    deps = [
        ":file",
        "@conda//:abseil",
    ],
)

cc_library(
    name = "sizes",
    srcs = ["sizes.cc"],
    hdrs = ["sizes.h"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "topology",
    srcs = ["system/topology.cc"],
    hdrs = ["system/topology.h"],
    deps = [
        "@conda//:abseil",
        "@conda//:hwloc",
    ],
)

cc_test(
    name = "resources_test",
    size = "small",
    srcs = ["system/resources_test.cc"],
    deps = [
        ":machine",
        ":sizes",
        ":topology",
        "@conda//:gtest",
    ],
)

# A header each, so that a new commit leaves what has only the hash alone.
[genrule(
    name = name,
    outs = [name + ".h"],
    cmd = "sed -n 's/^STABLE_\\(%s\\) \\(.*\\)/#define AMOEBA_\\1 \"\\2\"/p' " % key +
          "bazel-out/stable-status.txt >$@",
    stamp = True,
    visibility = ["//visibility:private"],
) for name, key in {
    "commit_stamp": "COMMIT",
    "source_hash": "SOURCE_HASH",
}.items()]

cc_library(
    name = "commit",
    srcs = [
        "commit_stamp.h",
        "revision/commit.cc",
    ],
    hdrs = ["revision/commit.h"],
)

cc_library(
    name = "version",
    srcs = [
        "revision/version.cc",
        "source_hash.h",
    ],
    hdrs = ["revision/version.h"],
)

cc_library(
    name = "thread_pool",
    srcs = ["thread_pool.cc"],
    hdrs = ["thread_pool.h"],
    deps = [
        "@conda//:abseil",
        "@conda//:highway",
    ],
)

cc_test(
    name = "thread_pool_test",
    srcs = ["thread_pool_test.cc"],
    tags = ["threads"],
    deps = [
        ":thread_pool",
        "@conda//:gtest",
    ],
)

cc_library(
    name = "checksum",
    srcs = ["checksum.cc"],
    hdrs = ["checksum.h"],
    deps = ["@conda//:glog"],
)

cc_library(
    name = "output_file",
    srcs = ["output_file.cc"],
    hdrs = ["output_file.h"],
    deps = ["@conda//:abseil"],
)

cc_library(
    name = "visible_mutex",
    srcs = ["testing/visible_mutex.cc"],
    copts = ["-fvisibility=hidden"],
    tags = ["manual"],
    deps = ["@conda//:abseil"],
    alwayslink = True,
)

cc_library(
    name = "members",
    hdrs = ["members.h"],
)

cc_library(
    name = "cache_counters",
    hdrs = ["cache_counters.h"],
)

cc_library(
    name = "kv_type_names",
    hdrs = ["kv_type_names.h"],
    deps = [":tensor"],
)

cc_library(
    name = "thread_time",
    hdrs = ["thread_time.h"],
    deps = ["@conda//:abseil"],
)
