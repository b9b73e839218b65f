load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "slow_link",
    srcs = ["slow_link.cc"],
)
