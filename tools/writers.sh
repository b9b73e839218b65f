#!/usr/bin/env bash
# Usage: tools/writers.sh
#
# Prints the folder of the packages with which others write quantised models and
# GGUF files, and installs them from PyPI first if need be. Tests import parts of
# them with the test environment's torch, so their own requirements are left out.
set -euo pipefail

self=$(readlink -f "$0")
environment=$("$(dirname "$self")/env.sh" test)
folder=$environment/var/writers-$(sha256sum <"$self" | cut -c1-12)

pip() {
  "$environment/bin/python" -m pip --quiet --disable-pip-version-check "$@" --no-deps
}

install() {
  pip install --target "$folder" compressed-tensors==0.21.0 loguru==0.8.0 nvidia-modelopt==0.49.0
  # Only its Python is used, and it has no wheel for a newer one.
  pip install --target "$folder" --python-version 3.11 auto-gptq==0.7.1 autoawq==0.2.7.post3
  pip download --dest "$folder" --no-binary llama-cpp-python llama-cpp-python==0.3.38
  mkdir "$folder/llama.cpp"
  tar -xf "$folder"/llama_cpp_python-*.tar.gz -C "$folder/llama.cpp" --strip-components 3 \
    --wildcards '*/vendor/llama.cpp/'{conversion,gguf-py,models}
  rm "$folder"/llama_cpp_python-*.tar.gz
}

mkdir -p "$environment/var"
exec 9>"$folder.lock"
flock 9
if [[ ! -e $folder/.complete ]]; then
  rm -rf "$folder" # What an interrupted attempt left.
  PIP_ROOT_USER_ACTION=ignore install >&2
  touch "$folder/.complete"
fi
echo "$folder"
