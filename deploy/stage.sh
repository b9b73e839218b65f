#!/usr/bin/env bash
# Usage: deploy/stage.sh PREFIX [PACKAGE:PROGRAM...]
#
# Makes the tree that installations and archives share: the programs in
# PREFIX/bin, their libraries in PREFIX/lib/amoeba and the licences in
# PREFIX/share/licenses/amoeba. They need neither the checkout nor its
# environments, and PREFIX can be moved. Further Bazel programs may be named to
# go with them.
set -euo pipefail
umask 022

root=$(dirname "$(dirname "$(readlink -f "$0")")")
bin=${1:?usage: deploy/stage.sh PREFIX [PACKAGE:PROGRAM...]}/bin
# A folder of their own, so that they never shadow the system's libraries.
lib=$1/lib/amoeba
licenses=$1/share/licenses/amoeba
targets=(client:amoeba coordinator:amoeba-coordinator worker:amoeba-worker "${@:2}")

"$root/tools/bazel" build --show_result=0 "${targets[@]/#///}" >&2 </dev/null
build_env=$("$root/tools/env.sh" build)
# An older version's libraries would be loaded in place of the system's.
rm -rf "$lib" "$licenses"
mkdir -p "$bin" "$lib/ucx" "$licenses"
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

# What is compiled in counts too: a header stands for each such package.
files=(include/{CLI/CLI.hpp,httplib.h,indicators/progress_bar.hpp,nlohmann/json.hpp})
for library in "$lib"/*.so*; do files+=("lib/$(basename "$library")"); done
install -m 644 "$root/LICENSE" "$licenses"
xgrammar=$("$root/tools/xgrammar.sh")
install -D -m 644 -t "$licenses/xgrammar" "$xgrammar"/{LICENSE,NOTICE}
install -D -m 644 -t "$licenses/dlpack" "$xgrammar/3rdparty/dlpack/LICENSE"
sed '\|\*/|q' "$xgrammar/3rdparty/picojson/picojson.h" | install -D -m 644 /dev/stdin "$licenses/picojson/LICENSE"
{
  echo "Amoeba is under the Apache License 2.0. It comes with these conda-forge"
  echo "packages, whose licences are in the folders beside this file and whose"
  echo "sources are named by their recipes at https://github.com/conda-forge."
  echo "It also holds XGrammar from PyPI, with its DLPack and picojson, and with"
  echo "corrections to its automata. Their licences are here too."
  echo "GCC's exception adds to https://www.gnu.org/licenses/gpl-3.0.txt."
  echo "A build with CUDA also holds NVIDIA's CUDA runtime, which is under"
  echo "https://docs.nvidia.com/cuda/eula/."
  echo
  "$root/deploy/licenses.sh" "$licenses" "$build_env" "${files[@]}"
} >"$licenses/NOTICE"
