#!/usr/bin/env bash
# Usage: run.sh [--help]
#
# Runs the checks. It works at the top of a bundle that build.sh has made.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")

if [[ ! -e $root/manifest.json ]]; then
  echo "Run this from a bundle: tools/gpu_check/build.sh makes one." >&2
  exit 2
fi
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec python3 -B "$root/tools/gpu_check/__main__.py" "$@"
