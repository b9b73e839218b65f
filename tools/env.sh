#!/usr/bin/env bash
# Usage: tools/env.sh NAME
#
# Prints the folder of the environment that tools/envs/NAME.yml describes, and
# creates it first if need be. The folder is named after the file's contents, so
# checkouts share it and an edit makes a new one.
set -euo pipefail

name=${1:?usage: tools/env.sh NAME}
spec=$(dirname "$(readlink -f "$0")")/envs/$name.yml
envs=${AMOEBA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/amoeba}/envs
prefix=$envs/$name-$(sha256sum <"$spec" | cut -c1-12)

create() {
  if command -v micromamba >/dev/null; then
    micromamba create --yes --prefix "$prefix" --file "$spec"
  elif command -v mamba >/dev/null; then
    mamba env create --yes --prefix "$prefix" --file "$spec"
  elif command -v conda >/dev/null; then
    conda env create --yes --prefix "$prefix" --file "$spec"
  else
    echo "Amoeba takes its compiler and libraries from conda-forge, and needs" \
      "micromamba, mamba or conda on the PATH. To install micromamba, see" \
      "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    return 1
  fi
}

if [[ ! -e $prefix/.complete ]]; then
  mkdir -p "$envs"
  exec 9>"$prefix.lock"
  flock 9
  if [[ ! -e $prefix/.complete ]]; then
    echo "Setting up the $name environment in $prefix" >&2
    rm -rf "$prefix" # What an interrupted attempt left.
    # Some failures are reported only amid the progress, so all of it is kept.
    create >"$prefix.log" 2>&1 </dev/null || {
      status=$?
      tail -n 20 "$prefix.log"
      echo "Could not set up the $name environment from $spec: the installer ended with status" \
        "$status. Its output is in $prefix.log. Check that conda-forge can be reached and that" \
        "$envs has a few GB free, and run this again. AMOEBA_CACHE names another folder."
      exit 1
    } >&2
    touch "$prefix/.complete"
  fi
fi
echo "$prefix"
