"""Compiles a .proto file with the packaged protoc."""

load("@rules_cc//cc:defs.bzl", "cc_library")

def grpc_library(name):
    """Makes NAME_messages and NAME_grpc from NAME.proto.

    Args:
      name: the file's name without its extension.
    """
    native.genrule(
        name = name + "_sources",
        srcs = [name + ".proto"],
        outs = [name + end for end in [".pb.h", ".pb.cc", ".grpc.pb.h", ".grpc.pb.cc"]],
        cmd = "$(location @conda//:protoc) --cpp_out=$(GENDIR) --grpc_out=$(GENDIR) " +
              "--plugin=protoc-gen-grpc=$(location @conda//:grpc_cpp_plugin) $<",
        tools = ["@conda//:protoc", "@conda//:grpc_cpp_plugin"],
    )
    cc_library(
        name = name + "_messages",
        srcs = [name + ".pb.cc"],
        hdrs = [name + ".pb.h"],
        deps = ["@conda//:protobuf"],
    )
    cc_library(
        name = name + "_grpc",
        srcs = [name + ".grpc.pb.cc"],
        hdrs = [name + ".grpc.pb.h"],
        deps = [name + "_messages", "@conda//:grpc"],
    )
