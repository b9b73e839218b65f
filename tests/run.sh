#!/usr/bin/env bash
# Usage: tests/run.sh [--quick]
#
# Builds everything and runs every test, setting up first if need be. --quick runs
# the small unit tests that a change affects, and a few tests of the programs.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

units='tests(//...)'
built=(//...)
selection=()
case $* in
  '') ;;
  --quick)
    units="attr(size, small, $units)"
    built=(//client:amoeba)
    selection=(tests/api/test_{api,openai}.py tests/cluster/test_same_bits.py tests/command/test_command.py)
    ;;
  *)
    echo "usage: tests/run.sh [--quick]" >&2
    exit 2
    ;;
esac

python=$(tools/env.sh test)/bin/python
AMOEBA_SHARED_DATA=$(readlink -m "${AMOEBA_SHARED_DATA:-../shared/data}")
export AMOEBA_SHARED_DATA
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT

mapfile -t targets < <(tools/bazel query "$units" 2>/dev/null)
tools/bazel build "${built[@]}"
status=0
tools/bazel test "${targets[@]}" || status=1
"$python" -m pytest -q -rsfE --junitxml="$reports/pytest.xml" "${selection[@]}" || status=1

# Names the reports by target, since those of removed tests linger.
mapfile -t unit_reports < <(printf '%s\n' "${targets[@]}" |
  sed -E 's|^//(.*):(.*)|bazel-testlogs/\1/\2/test.xml|')
"$python" tools/count_tests.py "${unit_reports[@]}" "$reports/pytest.xml"
exit "$status"
