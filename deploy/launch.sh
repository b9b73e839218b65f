#!/usr/bin/env bash
# Usage: deploy/launch.sh [MODEL] [flags]
#
# Sets up and builds what is needed, then runs `amoeba serve`, or `amoeba run`
# if --prompt or --server is among the flags. docs/command.md lists them.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")

verb=serve
model=(ibm-granite/granite-3.1-1b-a400m-instruct)
if [[ $# -gt 0 && $1 != -* ]]; then model=(); fi
for argument; do
  case $argument in
    --prompt | --prompt=*) verb=run ;;
    --server | --server=*) verb=run model=() ;;
  esac
done

# The command's target brings the coordinator and the worker with it.
"$root/tools/bazel" build --show_result=0 --ui_event_filters=-info //client:amoeba >&2 </dev/null

export AMOEBA_HF=${AMOEBA_HF:-$root/tools/hf}
exec "$root/bazel-bin/client/amoeba" "$verb" "${model[@]}" "$@"
