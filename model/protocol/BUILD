load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//cache:__subpackages__",
    "//client:__subpackages__",
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "control",
    hdrs = [
        "control.h",
        "placement.h",
        "step_plan.h",
    ],
    deps = ["@conda//:abseil"],
)
