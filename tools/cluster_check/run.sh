#!/usr/bin/env bash
# Usage: tools/cluster_check/run.sh MODEL.gguf
#
# Builds the CPU image without a registry, and has it answer a chat. Then runs the
# chart on a cluster of one node, in namespaces of its own. It needs root, and
# Debian's buildah, runc, containerd, containernetworking-plugins and debootstrap.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
root=$(dirname "$(dirname "$here")")
model=$(readlink -e "${1:?usage: tools/cluster_check/run.sh MODEL.gguf}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
install -D -m 644 "$model" "$work/models/model.gguf"

builder() {
  buildah --root "$work/storage" --runroot "$work/state" --storage-driver vfs "$@"
}

echo "Building the image"
debootstrap --variant=minbase bookworm "$work/base" >"$work/debootstrap.log"
base=$(builder from scratch)
builder copy --quiet "$base" "$work/base" /
builder commit --quiet "$base" base
# The cluster gives each pod a container that only holds its namespaces.
builder config --entrypoint '["/bin/sleep", "infinity"]' "$base"
builder commit --quiet "$base" "docker-archive:$work/pause.tar:localhost/pause:1"
"$root/deploy/install.sh" "$work/programs/opt/amoeba"
builder build --quiet --file "$root/deploy/Dockerfile" --target cpu --network host \
  --build-arg CPU_BASE=localhost/base --build-context "build-cpu=$work/programs" \
  --tag amoeba "$root/deploy"
builder push --quiet amoeba "docker-archive:$work/amoeba.tar:localhost/amoeba:check"

PATH=$("$root/tools/env.sh" cluster)/bin:$("$root/tools/env.sh" deploy)/bin:$PATH
cd "$work"
unshare --net --mount --uts --pid --fork --mount-proc --kill-child "$here/check.sh"
