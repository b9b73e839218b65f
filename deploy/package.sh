#!/usr/bin/env bash
# Usage: deploy/package.sh [FOLDER]
#
# Builds the programs and packs them with their libraries and licences, as
# FOLDER/amoeba-VERSION-linux-x86_64.tar.gz, whose path it prints. The archive
# runs wherever it is unpacked.
set -euo pipefail

if [[ $# -gt 1 || ${1:-} == -* ]]; then
  echo "usage: deploy/package.sh [FOLDER]" >&2
  exit 2
fi
root=$(dirname "$(dirname "$(readlink -f "$0")")")
folder=${1:-.}
mkdir -p "$folder"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$root/deploy/stage.sh" "$work/tree"
licenses=$work/tree/share/licenses/amoeba
sed '1,/^$/d' "$licenses/NOTICE" | while read -r package _; do
  if [[ ! -d $licenses/$package ]]; then
    echo "An archive may not go without the licence of $package." >&2
    exit 1
  fi
done

version=$("$work/tree/bin/amoeba" --version | sed -n 's/^amoeba \(.*\)+.*/\1/p')
name=amoeba-$version-linux-$(uname -m)
mv "$work/tree" "$work/$name"
tar -czf "$work/archive" -C "$work" --owner=0 --group=0 --sort=name "$name"
mv "$work/archive" "$folder/$name.tar.gz"
echo "$folder/$name.tar.gz"
