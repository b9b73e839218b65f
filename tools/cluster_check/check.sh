#!/usr/bin/env bash
# What run.sh checks, once it has the images and is in its namespaces.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tools/cluster_check/node.sh
source "$here/node.sh"

if [[ $$ != 1 ]]; then
  echo "Use tools/cluster_check/run.sh." >&2
  exit 2
fi

finish() {
  if (($? != 0)); then
    tail -n 15 ./*.log || true
    kubectl get pods,events || true
    kubectl logs --selector app.kubernetes.io/name=amoeba --prefix || true
  fi
  remove_cgroups
}

# Prints the greedy answer of the server at an address.
chat() {
  curl --silent --show-error --fail --noproxy '*' --max-time 300 "$1:8000/v1/chat/completions" \
    --header "Authorization: Bearer sesame" --header "Content-Type: application/json" \
    --data '{"messages": [{"role": "user", "content": "Why is the sky blue?"}], "max_tokens": 24, "temperature": 0}' |
    grep -oE '"content":"([^"\\]|\\.)+"'
}

expect_answer() {
  await chat "$(kubectl get service amoeba --output 'jsonpath={.spec.clusterIP}')"
  diff answer await.log
  echo "$1: the same answer"
}

deploy() {
  helm upgrade --install amoeba "$here/../../deploy/chart" --wait --timeout 5m --values - "$@" >helm.log <<EOF
{model: /models/model.gguf, image: {repository: localhost/amoeba, tag: check, pullPolicy: Never},
  secrets: {apiKey: sesame}, volumes: {models: {hostPath: {path: $PWD/models}}}, drainSeconds: 5,
  args: [--threads=1, --max-seq-length=512], resources: {requests: {cpu: 100m}, limits: {memory: 3Gi}},
  coordinator: {resources: {requests: {cpu: 100m}}}}
EOF
  kubectl get pods
}

isolate
trap finish EXIT
start_runtime

echo "Running the image"
daemon ctr --namespace k8s.io run --rm --read-only --net-host --cgroup "/$cgroup/alone" --env AMOEBA_API_KEY=sesame \
  --mount "type=bind,src=$PWD/models,dst=/models,options=rbind:ro" localhost/amoeba:check alone \
  amoeba serve /models/model.gguf --max-seq-length 512 --host-memory 3GiB
await chat 127.0.0.1
tee answer <await.log
pid=$(ctr --namespace k8s.io tasks list | awk '$1 == "alone" {print $2}')
grep -E '^Uid:\s+10001\s' "/proc/$pid/status"
grep -oE '^\S+ / \S+ ro,' "/proc/$pid/mounts"
ctr --namespace k8s.io tasks kill alone

echo "Running the chart"
start_cluster
deploy
expect_answer "One pod"
old=$(kubectl get pods --output name)
deploy --set 'serverArgs={--tensor-parallel-size=2}'
await kubectl wait --for=delete "$old"
expect_answer "After a rolling update to a tensor group"
helm uninstall amoeba --wait

deploy --set workerPods=2 --set 'serverArgs={--pipeline-parallel-size=2}'
expect_answer "A pipeline of two pods"
kubectl delete pod amoeba-worker-0 --grace-period=1
expect_answer "After the loss of a worker's pod"
await kubectl rollout status statefulset/amoeba-worker
kubectl delete pod amoeba-coordinator-0
expect_answer "After the loss of the coordinator's pod"
helm uninstall amoeba --wait
echo "All passed"
