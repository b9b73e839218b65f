#!/usr/bin/env bash
# Usage: deploy/licenses.sh FOLDER ENVIRONMENT FILE...
#
# Copies into FOLDER the licence texts of the packages that brought these files
# of a conda environment, and prints each one's name, version and licence.
set -euo pipefail
umask 022

folder=$1
environment=$2
field() { sed -n "s/^ *\"$1\": \"\(.*\)\",\?\$/\1/p" "$record" | head -n 1; }

while read -r record; do
  name=$(field name)
  echo "$name $(field version): $(field license)"
  # Most packages leave their texts in the package cache. A few install them.
  mapfile -t texts < <(
    find "$(field extracted_package_dir)/info/licenses" -mindepth 1 -maxdepth 1 2>/dev/null || true
    grep -oE '"share/(licenses/|doc/[^"]*/LICEN[CS]E)[^"]*"' "$record" | tr -d '"' | sort -u |
      while read -r text; do echo "$environment/$text"; done
  )
  if ((${#texts[@]})); then
    mkdir -p "$folder/$name"
    for text in "${texts[@]}"; do cp -RL --no-preserve=mode "$text" "$folder/$name"; done
  else
    echo "The licence of $name has left the package cache. To fetch it again," \
      "remove $environment." >&2
  fi
done < <(grep -lF -e "$(printf '"%s"\n' "${@:3}")" -- "$environment"/conda-meta/*.json)
