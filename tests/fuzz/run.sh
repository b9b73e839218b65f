#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh FOLDER [SECONDS [TARGET...]]
#
# Fuzzes each target, or the named ones, for SECONDS (180) under AddressSanitizer
# and UndefinedBehaviorSanitizer. FOLDER keeps the corpus for later runs, the
# logs, and the inputs that failed.
set -euo pipefail
folder=$(realpath -m "${1:?usage: tests/fuzz/run.sh FOLDER [SECONDS [TARGET...]]}")
seconds=${2:-180}
targets=("${@:3}")
cd "$(dirname "$(readlink -f "$0")")/../.."

if [[ ! -d $folder/corpus ]]; then
  "$(tools/env.sh test)/bin/python" -m tests.fuzz.seeds "$folder/corpus"
fi
if [[ ${#targets[@]} == 0 ]]; then mapfile -t targets < <(ls "$folder/corpus"); fi
tools/bazel run --config=asan --script_path="$folder/fuzzer" //tests/fuzz:fuzzer

# Each checkpoint is written before it is read, so this had better be memory.
TMPDIR=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$TMPDIR"' EXIT

fuzz() {
  local log=$folder/$1.log
  if AMOEBA_FUZZ_TARGET=$1 "$folder/fuzzer" -max_total_time="$seconds" -timeout=20 \
    -artifact_prefix="$folder/$1-" "$folder/corpus/$1" >"$log" 2>&1; then
    echo "$1: $(tail -n 1 "$log")"
  else
    echo "$1: FAILED; see $log"
    return 1
  fi
}
export -f fuzz
export folder seconds TMPDIR
# shellcheck disable=SC2016 # The inner shell expands it.
printf '%s\n' "${targets[@]}" | xargs -n 1 -P "$(nproc)" bash -c 'fuzz "$0"'
