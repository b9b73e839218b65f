#!/usr/bin/env bash
# Usage: tools/arm_check.sh [GTEST_FLAG...]
#
# Cross-compiles the CPU kernels for 64-bit Arm, and runs their conformance suite
# under qemu. GOOGLETEST names GoogleTest's source, which Debian's package
# googletest puts in the default place.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

gtest=${GOOGLETEST:-/usr/src/googletest}/googletest
if [[ ! -d $gtest ]]; then
  echo "$gtest is missing. Install the package googletest, or set GOOGLETEST." >&2
  exit 1
fi
tools=$(tools/env.sh arm-tools)
libraries=$(CONDA_SUBDIR=linux-aarch64 tools/env.sh arm-libraries)
compiler=$tools/bin/aarch64-conda-linux-gnu-g++
out=$(mktemp -d)
trap 'rm -r "$out"' EXIT

labels=$(tools/bazel cquery --noimplicit_deps 'filter("^//.*[.]cc$", deps(//kernels/cpu:backend_test))')
mapfile -t sources < <(sed 's|^//||; s|:|/|; s| .*||' <<<"$labels")
flags=(-std=c++20 -DNDEBUG -DGLOG_USE_GLOG_EXPORT -ffp-contract=off
  -Wall -Wextra -Werror -Wno-missing-field-initializers
  -I. -isystem "$libraries/include" -isystem "$gtest/include" -isystem "$gtest")
for source in "${sources[@]}" "$gtest"/src/gtest{-all,_main}.cc; do
  [[ $source == *test* ]] && level=-O0 || level=-O2
  targets=HWY_NEON_WITHOUT_AES
  [[ $source != kernels/cpu/* ]] || targets+='|HWY_NEON_BF16'
  printf '%s\0' "$level" "-DHWY_DISABLED_TARGETS=(~($targets))" "$source" -o "$out/${source//\//_}.o"
done | xargs -0 -n 5 -P "$(nproc)" "$compiler" "${flags[@]}" -c
"$compiler" "$out"/*.o -o "$out/test" -pthread -Wl,--as-needed,-rpath,"$libraries/lib" \
  "$libraries"/lib/lib{absl_*,glog,hwy}.so

# A Graviton3's core. The suite covers each instruction set that it has.
"$tools/bin/qemu-execve-aarch64" -cpu neoverse-v1 -L "$tools/aarch64-conda-linux-gnu/sysroot" "$out/test" "$@"
