#!/usr/bin/env bash
# Runs the unit tests of the scheduler, the cache and the parsers under the address
# sanitizer, and those of them that have threads under the thread sanitizer.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

AMOEBA_SHARED_DATA=$(readlink -m "${AMOEBA_SHARED_DATA:-../shared/data}")
export AMOEBA_SHARED_DATA
targets=(//cache/... //coordinator/{cluster,scheduling,serving,text}/... //model/...)
tools/bazel test --config=asan "${targets[@]}"
tools/bazel test --config=tsan "${targets[@]}"
