workspace(name = "amoeba")

load("//third_party:conda.bzl", "conda_repository")
load("//third_party:cuda.bzl", "cuda_repository")
load("//third_party:xgrammar.bzl", "xgrammar_repository")

conda_repository(name = "conda")

cuda_repository(name = "cuda")

xgrammar_repository(name = "xgrammar")

register_toolchains("@conda//:toolchain")

# Bazel's default workspace would download these.
local_repository(
    name = "rules_cc",
    path = "third_party/stand_ins/rules_cc",
)

local_repository(
    name = "remote_coverage_tools",
    path = "third_party/stand_ins/coverage_tools",
)
