#!/usr/bin/env bash
# Builds everything and runs every test, setting up first if need be.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

python=$(tools/env.sh test)/bin/python
AMOEBA_SHARED_DATA=$(readlink -m "${AMOEBA_SHARED_DATA:-../shared/data}")
export AMOEBA_SHARED_DATA
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT

tools/bazel build //...
status=0
tools/bazel test //... || status=1
"$python" -m pytest -q -rsfE --junitxml="$reports/pytest.xml" || status=1

# Names the reports by target, since those of removed tests linger.
mapfile -t unit_reports < <(tools/bazel query 'tests(//...)' 2>/dev/null |
  sed -E 's|^//(.*):(.*)|bazel-testlogs/\1/\2/test.xml|')
"$python" tools/count_tests.py "${unit_reports[@]}" "$reports/pytest.xml"
exit "$status"
