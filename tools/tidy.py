"""Runs clang-tidy on the given sources, but for those that have passed as they are now."""

import argparse
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INCLUDE_ROOTS = [Path(), Path("bazel-bin")]
PRELUDE = Path("third_party/prelude.h")
# Where Bazel links the CUDA toolkit's headers, if it found any.
CUDA_HEADERS = Path("bazel-out/../../../external/cuda/include")
XGRAMMAR = Path("bazel-out/../../../external/xgrammar")
XGRAMMAR_HEADERS = ["include", "cpp", "3rdparty/picojson", "3rdparty/dlpack/include"]


def compiler_flags(build_env: Path) -> list[str]:
    triple = f"{platform.machine()}-conda-linux-gnu"
    return [
        "-std=c++20",
        "-DNDEBUG",
        "-DGLOG_USE_GLOG_EXPORT",
        # Highway's sources are the same for every instruction set, so one will do.
        "-DHWY_COMPILE_ONLY_STATIC",
        f"--target={triple}",
        f"--gcc-toolchain={build_env}",
        f"--sysroot={build_env / triple / 'sysroot'}",
        "-iquote.",
        "-isystembazel-bin",
        f"-isystem{build_env / 'include'}",
    ]


def precompile(clang_tidy: Path, flags: list[str], level: str, folder: Path) -> list[str]:
    """Flags that put the prelude before a source, as the build does at this level."""
    name = f"{level}{flags}{clang_tidy}{PRELUDE.read_text()}"
    folder = folder / hashlib.sha256(name.encode()).hexdigest()[:12]
    header = folder / "prelude.pch"
    if not header.exists():
        folder.mkdir(exist_ok=True)
        # A copy, since the result is tied to its source's path and time.
        source = shutil.copy(PRELUDE, folder)
        clang = next(clang_tidy.parent.glob("clang++-*"))
        options = [level, "-fpch-instantiate-templates", "-xc++-header"]
        subprocess.run([clang, *flags, *options, source, "-o", header], check=True)
    return [level, "-include-pch", str(header)]


def with_headers(source: Path) -> list[Path]:
    """The source and every header of the project that it reaches."""
    found = [source]
    for path in found:
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            candidates = (root / name for root in INCLUDE_ROOTS)
            found += [each for each in candidates if each.exists() and each not in found]
    return found


def check(command: list[str], source: Path, passed: Path) -> bool:
    digest = hashlib.sha256(repr(command).encode())
    for path in [Path(".clang-tidy"), *with_headers(source)]:
        digest.update(path.read_bytes())
    marker = passed / digest.hexdigest()
    if marker.exists():
        return True
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
        return False
    marker.touch()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy", type=Path)
    parser.add_argument("build_env", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    args = parser.parse_args()
    passed = args.build_env.parent.parent / "clang-tidy-passed"
    passed.mkdir(exist_ok=True)
    flags = compiler_flags(args.build_env)
    for_tests = precompile(args.clang_tidy, flags, "-O0", passed)
    for_programs = precompile(args.clang_tidy, flags, "-O2", passed)

    def check_source(source: Path) -> bool:
        prelude = for_tests if source.name.endswith("_test.cc") else for_programs
        command = [str(args.clang_tidy), "--quiet", str(source), "--", *flags, *prelude]
        if source.suffix == ".cu":
            command.append("-xc++")  # As the emulation reads it.
        if "constraint" in str(source):
            command += [f"-isystem{XGRAMMAR / part}" for part in XGRAMMAR_HEADERS]
        if any(re.search("#include <cu(da|blas)", it.read_text()) for it in with_headers(source)):
            if not CUDA_HEADERS.exists():
                print(f"clang-tidy: passing over {source}, which needs a CUDA toolkit")
                return True
            command.append(f"-isystem{CUDA_HEADERS}")
        return check(command, source, passed)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check_source, args.sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
