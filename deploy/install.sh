#!/usr/bin/env bash
# Usage: deploy/install.sh PREFIX
#
# Builds the programs and installs them in PREFIX/bin, with the `hf` command that
# downloads models. They need neither the checkout nor its environments, and
# PREFIX can be moved.
set -euo pipefail
umask 022

if [[ $# -ne 1 || -z $1 || $1 == -* ]]; then
  echo "usage: deploy/install.sh PREFIX" >&2
  exit 2
fi
root=$(dirname "$(dirname "$(readlink -f "$0")")")
"$root/deploy/stage.sh" "$1"
echo "Installed amoeba, amoeba-coordinator and amoeba-worker in $1/bin" >&2

hf=$1/bin/hf
python=lib/amoeba/python
if [[ -e $hf || -L $hf ]] && ! grep -qsF "$python" "$hf"; then
  echo "Kept $hf, which Amoeba will use to download models" >&2
  exit
fi
# conda-forge's Python finds its library from wherever it lies.
hub_env=$("$root/tools/env.sh" hub)
mkdir -p "$1/$python/bin"
install "$hub_env/bin/python3" "$1/$python/bin"
cp -R "$hub_env/lib" "$1/$python"
chmod -R a+rX "$1/$python"
install /dev/stdin "$hf" <<EOF
#!/bin/sh
HF_HUB_DISABLE_UPDATE_CHECK=1 exec "\$(dirname "\$(readlink -f "\$0")")/../$python/bin/python3" \\
  -I -c 'from huggingface_hub.cli.hf import main; main()' "\$@"
EOF
echo "Installed hf beside them" >&2
