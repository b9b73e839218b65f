#!/usr/bin/env bash
# Usage: tools/clients.sh MODEL [HEADING...]
#
# Runs the recipes of docs/clients.md, or those under these headings, against MODEL.
# They run in a network namespace of their own, so they reach only that server.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/..

python=$("$root/tools/env.sh" test)/bin/python
clients=$("$root/tools/env.sh" clients)
PYTHONPATH=$root exec unshare --map-root-user --net \
  sh -c 'ip link set lo up && exec "$@"' sh "$python" -m tools.clients "$clients" "$@"
