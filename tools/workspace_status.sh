#!/usr/bin/env bash
# Gives Bazel the commit, and the hash in the programs' build id. The hash covers
# whatever can change their results, and is the same for a clone and for an
# unpacked archive.
set -euo pipefail

hash=$(
  find .bazelrc base cache coordinator kernels model proto third_party tools/{envs/build.yml,xgrammar.sh} worker \
    -type f -regextype posix-extended -regex '.*(BUILD|\.(bazelrc|bzl|cc|cu|h|inc|proto|sh|yml))' \
    ! -name '*_test.cc' -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum
)
echo "STABLE_SOURCE_HASH ${hash:0:12}"

# Git would otherwise describe any repository that an unpacked archive lies in.
commit=$(git --git-dir=.git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null) ||
  commit=unknown
echo "STABLE_COMMIT $commit"
