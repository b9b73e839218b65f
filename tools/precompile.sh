#!/usr/bin/env bash
# Usage: tools/precompile.sh BUILD_ENV COMPILER LEVEL [FLAG...]
#
# Prints the path of a copy of third_party/prelude.h that has been precompiled
# at -O0, for tests, and at LEVEL, and makes it first if need be. It lies in the
# environment, so that checkouts share it and the objects built with it. Under
# flags that it was not made for, g++ reads the plain header.
set -euo pipefail

build_env=${1:?usage: tools/precompile.sh BUILD_ENV COMPILER LEVEL [FLAG...]}
source=$(dirname "$(readlink -f "$0")")/../third_party/prelude.h
folder=$build_env/prelude-$({
  cat "$source"
  # The environment implies its own compiler.
  [[ $2 == "$build_env"/* ]] || echo "$*"
} | sha256sum | cut -c1-12)

if [[ ! -e $folder/.complete ]]; then
  exec 9>"$folder.lock"
  flock 9
  if [[ ! -e $folder/.complete ]]; then
    mkdir -p "$folder/prelude.h.gch"
    cp "$source" "$folder"
    printf '%s\n' O0 "$3" | xargs -P 2 -I LEVEL "$2" "${@:4}" \
      -std=c++20 -DNDEBUG -fPIC -LEVEL -isystem "$build_env/include" \
      -x c++-header "$folder/prelude.h" -o "$folder/prelude.h.gch/LEVEL"
    touch "$folder/.complete"
  fi
fi
echo "$folder/prelude.h"
