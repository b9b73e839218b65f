#!/usr/bin/env bash
# Usage: tools/benchmark/run.sh --help
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/../..

python=$("$root/tools/env.sh" test)/bin/python
PYTHONPATH=$root:$root/client/python/src exec "$python" -m tools.benchmark "$@"
