#!/usr/bin/env bash
# Usage: deploy/install.sh PREFIX [PACKAGE:PROGRAM...]
#
# Builds the programs and installs them in PREFIX/bin, with their libraries in
# PREFIX/lib/amoeba. They need neither the checkout nor its environments, and
# PREFIX can be moved. Further Bazel programs may be named to go with them.
set -euo pipefail

if [[ $# -lt 1 || -z $1 || $1 == -* ]]; then
  echo "usage: deploy/install.sh PREFIX [PACKAGE:PROGRAM...]" >&2
  exit 2
fi
root=$(dirname "$(dirname "$(readlink -f "$0")")")
bin=$1/bin
# A folder of their own, so that they never shadow the system's libraries.
lib=$1/lib/amoeba
mkdir -p "$bin" "$lib/ucx"
targets=(client:amoeba coordinator:amoeba-coordinator worker:amoeba-worker "${@:2}")

"$root/tools/bazel" build --show_result=0 "${targets[@]/#///}" >&2 </dev/null
build_env=$("$root/tools/env.sh" build)
programs=()
for target in "${targets[@]}"; do programs+=("$root/bazel-bin/${target/://}"); done

# The packaged libraries look for each other in their own folder. UCX's RDMA
# modules are left to use the system's rdma-core, whose drivers cannot be moved.
LD_LIBRARY_PATH='' ldd "${programs[@]}" | sed -n 's/.* => \(.*\) (0x.*/\1/p' | sort -u |
  while read -r library; do
    if [[ $library == "$build_env"/* ]]; then install -m 644 "$library" "$lib"; fi
  done
install -m 644 "$build_env"/lib/ucx/libuct_{cma,ib,ib_efa,ib_mlx5,rdmacm}.so.0 "$lib/ucx"

for program in "${programs[@]}"; do
  install "$program" "$bin"
  # shellcheck disable=SC2016 # The loader expands $ORIGIN.
  "$build_env/bin/patchelf" --force-rpath --set-rpath '$ORIGIN/../lib/amoeba' \
    "$bin/$(basename "$program")"
done
echo "Installed amoeba, amoeba-coordinator and amoeba-worker in $bin" >&2
