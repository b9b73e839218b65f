#!/usr/bin/env bash
# Usage: tools/soak/run.sh MODEL [--minutes N] [flags of `amoeba serve`]
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/../..

"$root/tools/bazel" build --show_result=0 //client:amoeba >&2 </dev/null
python=$("$root/tools/env.sh" test)/bin/python
export AMOEBA_HF=${AMOEBA_HF:-$root/tools/hf}
PYTHONPATH=$root exec "$python" -m tools.soak "$@"
