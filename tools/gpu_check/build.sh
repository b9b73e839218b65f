#!/usr/bin/env bash
# Usage: tools/gpu_check/build.sh BUNDLE.tar.xz [TRACE]
#
# Packs the programs, their checks and transformers' logits for a GPU host, where
# amoeba-gpu-check/run.sh needs only bash and python3. TRACE is the routing that
# the race follows.
set -euo pipefail

if [[ $# -lt 1 || $# -gt 2 || $1 != *.tar.xz ]]; then
  echo "usage: tools/gpu_check/build.sh BUNDLE.tar.xz [TRACE]" >&2
  exit 2
fi
max_bytes=$((50 << 20))
output=$(readlink -m "$1")
trace=${2:+$(readlink -m "$2")}
cd "$(dirname "$(readlink -f "$0")")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/amoeba-gpu-check

deploy/stage.sh "$bundle" kernels/cuda:gpu_test kernels/cpu:backend_test tests/programs:dump_logits \
  tools/gpu_check:generate tools/gpu_check:kernel_benchmark
mv "$bundle/bin/gpu_test" "$bundle/bin/conformance-cuda"
mv "$bundle/bin/backend_test" "$bundle/bin/conformance-cpu"
strip=$(tools/env.sh build)/bin/$(uname -m)-conda-linux-gnu-strip
"$strip" "$bundle"/bin/* "$bundle"/lib/amoeba/{,ucx/}*.so*

python=$(tools/env.sh test)/bin/python
"$python" -m tests.write_references "$bundle/models"
"$python" -m tools.gpu_check.write_recipes "$bundle/recipes" ${trace:+"$trace"}
cp --parents tools/gpu_check/*.py "$bundle"
touch "$bundle/tools/__init__.py" # Or a package of that name on the host would win.
cp tools/gpu_check/run.sh "$bundle"

sources=$(find kernels/cuda worker/transport/nccl_* -type f -print0 | LC_ALL=C sort -z |
  xargs -0 sha256sum | sha256sum | cut -d' ' -f1)
commit=$(git describe --always --dirty 2>/dev/null || echo unknown)
echo "{\"commit\": \"$commit\", \"cuda_sources\": \"$sources\"}" >"$bundle/manifest.json"

# The programs share much code, which a large dictionary finds.
XZ_OPT='-T0 --x86 --lzma2=preset=2,dict=32MiB' \
  tar -cJf "$output" -C "$work" --sort=name --owner=0 --group=0 amoeba-gpu-check
bytes=$(stat -c %s "$output")
echo "$output has $((bytes >> 20)) MiB" >&2
if ((bytes >= max_bytes)); then
  echo "That is over the limit of $((max_bytes >> 20)) MiB." >&2
  exit 1
fi
