#!/usr/bin/env bash
# Usage: tools/precompile.sh BUILD_ENV
#
# Prints the path of a copy of third_party/prelude.h that g++ has precompiled,
# and makes it first if need be. It lies in the environment, so that checkouts
# share it and the objects built with it. Under flags that it was not made for,
# g++ reads the plain header.
set -euo pipefail

build_env=${1:?usage: tools/precompile.sh BUILD_ENV}
source=$(dirname "$(readlink -f "$0")")/../third_party/prelude.h
folder=$build_env/prelude-$(sha256sum <"$source" | cut -c1-12)

if [[ ! -e $folder/.complete ]]; then
  exec 9>"$folder.lock"
  flock 9
  if [[ ! -e $folder/.complete ]]; then
    mkdir -p "$folder/prelude.h.gch"
    cp "$source" "$folder"
    printf '%s\n' O0 O2 | xargs -P 2 -I LEVEL "$build_env/bin/$(uname -m)-conda-linux-gnu-g++" \
      -std=c++20 -DNDEBUG -fPIC -LEVEL -isystem "$build_env/include" \
      -x c++-header "$folder/prelude.h" -o "$folder/prelude.h.gch/LEVEL"
    touch "$folder/.complete"
  fi
fi
echo "$folder/prelude.h"
