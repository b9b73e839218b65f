#!/usr/bin/env bash
# Usage: tools/lint.sh [--fix]
#
# Checks the format and style of every file. --fix reformats first.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

lint=$(tools/env.sh lint)/bin
python=$(tools/env.sh test)/bin/python

# Runs a command on the project's files that match a regular expression.
on() {
  git ls-files --cached --others --exclude-standard | grep -E "$1" | xargs -d '\n' "${@:2}"
}
cpp='\.(h|cc|cu|proto)$'
starlark='(BUILD|WORKSPACE|\.bzl)$'

if [[ ${1:-} == --fix ]]; then
  on "$cpp" "$lint/clang-format" -i
  on "$starlark" "$lint/buildifier"
  "$lint/ruff" format --quiet
fi

on "$cpp" "$lint/clang-format" --dry-run --Werror
on "$starlark" "$lint/buildifier" -mode=check -lint=warn
on '\.sh$|^tools/(bazel|hf)$|^\.ci/run$' "$lint/shellcheck"
"$lint/ruff" format --check --quiet
"$lint/ruff" check --quiet
on '^(tools|client)/.*\.py$' "$python" -m mypy

tools/bazel build //proto/... //base:commit_stamp //base:source_hash //coordinator/http:page_files @xgrammar//:headers # For the generated headers.
on '\.(cc|cu)$' "$python" tools/tidy.py "$lint/clang-tidy" "$(tools/env.sh build)"
