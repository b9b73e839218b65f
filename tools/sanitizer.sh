#!/usr/bin/env bash
# Usage: tools/sanitizer.sh BUILD_ENV SANITIZERS
#
# Prints the lines of a .bazelrc that build with sanitizers. They use the clang
# of the linters, since g++ has no libFuzzer.
set -euo pipefail

tools=$(dirname "$(readlink -f "$0")")
build_env=${1:?usage: tools/sanitizer.sh BUILD_ENV SANITIZERS}
clang=$(echo "$("$tools/env.sh" lint)"/bin/clang++-*)
triple=$(uname -m)-conda-linux-gnu
# Without NDEBUG_SANITIZER, Abseil's containers would be laid out otherwise than
# in the packaged library.
flags=(--target="$triple" --gcc-toolchain="$build_env" --sysroot="$build_env/$triple/sysroot"
  -fsanitize="$2" -fno-sanitize-recover=all -DNDEBUG_SANITIZER)
prelude=$("$tools/precompile.sh" "$build_env" "$clang" O1 "${flags[@]}" -fpch-instantiate-templates)

echo "build --repo_env=AMOEBA_CLANG=\"$clang\""
for flag in "${flags[@]}"; do echo "build --copt=\"$flag\" --linkopt=\"$flag\""; done
cat <<EOF
build --per_file_copt='.*_test\.cc@-include-pch,$prelude.gch/O0'
build --per_file_copt='.*,-.*_test\.cc@-O1,-include-pch,$prelude.gch/O1'
EOF
