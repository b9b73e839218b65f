"""Compiles kernel sources twice: for GPUs, and for the emulation."""

load("@cuda//:toolkit.bzl", "HOST_COMPILER", "NVCC", "VERSION")
load("@rules_cc//cc:defs.bzl", "cc_library")

_NVCC_FLAGS = [
    "-std=c++20",
    "-O2",
    "-DNDEBUG",
    "-I.",
    "-Xcompiler=-fPIC",
    "--expt-relaxed-constexpr",
    "--diag-suppress=554",  # It overlooks the constraint on `Tensor`'s conversion.
    # driver_rule.cc lists these too. The driver compiles the PTX for other GPUs.
    "-gencode=arch=compute_80,code=[sm_80,sm_90,sm_100,sm_120,compute_80]",
    # Same bits: a multiply and an add fuse only where the source says so.
    "--fmad=false",
    # Either would be slow, and makes the driver take memory at a launch.
    "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage",
]

# Only with the release that the checks use, so that another's different choice
# of registers does not stop a user's build.
_STRICT_FLAGS = [
    "--Werror=all-warnings",
    "-Xptxas=--warning-as-error",
] if str(VERSION).startswith("13.0.") else []

# For code that the emulation runs as a kernel.
EMULATION_COPTS = [
    "-Wno-unknown-pragmas",
    "-fno-strict-aliasing",
    "-fsanitize=alignment",
    "-fno-sanitize-recover=alignment",
]

_CcInfo = CcInfo  # buildifier: disable=native-cc-info

def _nvcc_objects_impl(ctx):
    headers = ctx.attr.headers[_CcInfo].compilation_context.headers
    objects = []
    for source in ctx.files.srcs:
        objects.append(ctx.actions.declare_file(source.basename + ".pic.o"))
        ctx.actions.run(
            executable = NVCC,
            arguments = _NVCC_FLAGS + _STRICT_FLAGS + ["-ccbin", HOST_COMPILER, "-c", source.path, "-o", objects[-1].path],
            inputs = depset([source], transitive = [headers]),
            outputs = objects[-1:],
            # The version keeps toolkits apart in the cache.
            env = {"CUDA_TOOLKIT_VERSION": VERSION, "PATH": "/usr/bin:/bin"},
            mnemonic = "Nvcc",
            progress_message = "Compiling %s for GPUs" % source.short_path,
        )
    return [DefaultInfo(files = depset(objects))]

_nvcc_objects = rule(
    implementation = _nvcc_objects_impl,
    attrs = {
        "headers": attr.label(providers = [_CcInfo]),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "toolkit": attr.label(default = "@cuda//:headers"),
    },
)

def cuda_kernels(name, srcs, hdrs, deps = []):
    """Makes NAME, with the headers; and NAME_gpu and NAME_emulated, with the code.

    Args:
      name: the base of the targets' names.
      srcs: kernel sources, as device_code.h describes them.
      hdrs: all their headers but those of `deps`.
      deps: libraries of headers.
    """
    cc_library(
        name = name,
        hdrs = hdrs,
        deps = deps + ["//kernels/cuda:device_code"],
    )
    _nvcc_objects(
        name = name + "_objects",
        srcs = srcs,
        headers = name,
    )
    cc_library(
        name = name + "_gpu",
        srcs = [name + "_objects"],
        deps = ["@cuda//:runtime"],
    )
    cc_library(
        name = name + "_emulated",
        testonly = True,
        srcs = srcs,
        copts = EMULATION_COPTS + ["-xc++"],
        deps = [name, "//kernels/cuda/emulation:intrinsics"],
    )
