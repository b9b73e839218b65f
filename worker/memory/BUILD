load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "memory_plan",
    srcs = ["memory_plan.cc"],
    hdrs = ["memory_plan.h"],
    deps = [
        "//base:sizes",
        "//base:tensor",
        "//model/budget:front_share",
        "//model/spec:model_spec",
        "@conda//:abseil",
    ],
)

cc_test(
    name = "memory_plan_test",
    srcs = ["memory_plan_test.cc"],
    deps = [
        ":memory_plan",
        "@conda//:gtest",
    ],
)
