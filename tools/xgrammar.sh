#!/usr/bin/env bash
# Usage: tools/xgrammar.sh
#
# Prints the folder of XGrammar's C++ sources, and first unpacks them from its
# source package on PyPI if need be. No registry has it as a C++ library.
set -euo pipefail

version=0.2.9
sha256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90
folder=${AMOEBA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/amoeba}/xgrammar-$version

unpack() {
  local python
  python=$("$(dirname "$(readlink -f "$0")")/env.sh" pip)/bin/python || return
  echo "Fetching XGrammar $version into $folder"
  "$python" -m pip download --quiet --disable-pip-version-check --no-deps --no-binary xgrammar \
    --dest "$folder" --requirement <(echo "xgrammar==$version --hash=sha256:$sha256") || return
  tar -xf "$folder/xgrammar-$version.tar.gz" -C "$folder" --strip-components 1 \
    "xgrammar-$version"/{LICENSE,NOTICE,cpp,include,3rdparty/{picojson,dlpack/{LICENSE,include}}}
}

if [[ ! -e $folder/.complete ]]; then
  mkdir -p "$(dirname "$folder")"
  exec 9>"$folder.lock"
  flock 9
  if [[ ! -e $folder/.complete ]]; then
    rm -rf "$folder" # What an interrupted attempt left.
    unpack >&2 </dev/null || {
      echo "Could not fetch XGrammar $version. Check that pip can reach PyPI, and run this again." >&2
      exit 1
    }
    touch "$folder/.complete"
  fi
fi
echo "$folder"
