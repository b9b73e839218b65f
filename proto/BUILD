load(":grpc_library.bzl", "grpc_library")

package(default_visibility = [
    "//client:__subpackages__",
    "//coordinator:__subpackages__",
    "//model/protocol:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

grpc_library(name = "inference")

grpc_library(name = "worker")
