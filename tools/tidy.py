"""Runs clang-tidy on the given sources, but for those that have passed as they are now."""

import argparse
import hashlib
import os
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INCLUDE_ROOTS = [Path(), Path("bazel-bin")]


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
    parser.add_argument("clang_tidy")
    parser.add_argument("build_env", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    args = parser.parse_args()
    passed = args.build_env.parent.parent / "clang-tidy-passed"
    passed.mkdir(exist_ok=True)

    def check_source(source: Path) -> bool:
        command = [args.clang_tidy, "--quiet", str(source), "--", *compiler_flags(args.build_env)]
        return check(command, source, passed)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check_source, args.sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
