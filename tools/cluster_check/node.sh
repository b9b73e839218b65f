#!/usr/bin/env bash
# Starts the parts of a cluster in the current folder. check.sh reads this file, as
# the first process of new namespaces, so all of them end with it.

node=10.9.0.1
cgroup=amoeba-check-$RANDOM

# Runs a command again until it succeeds, for at most five minutes.
await() {
  local end=$((SECONDS + 300))
  until "$@" >await.log 2>&1; do
    if ((SECONDS > end)); then
      echo "Gave up on: $*"
      cat await.log
      return 1
    fi
    sleep 1
  done
}

daemon() {
  "$@" >"$1.log" 2>&1 &
  disown
}

# Keeps what the runtime and the kubelet write off the host.
isolate() {
  hostname node
  ip link set lo up
  ip link add uplink type bridge
  ip address add $node/24 dev uplink
  ip link set uplink up
  ip route add default dev uplink
  mount --make-rshared /
  for folder in /run /var/lib /var/log /opt; do mount -t tmpfs none $folder; done
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/${setting%=*}"
  done
  mapfile -t hierarchies < <(findmnt --noheadings --list --output TARGET --types cgroup,cgroup2)
  for hierarchy in "${hierarchies[@]}"; do mkdir "$hierarchy/$cgroup"; done
}

remove_cgroups() {
  # This reaches only the processes of this namespace.
  kill -KILL -1 || true
  sleep 2
  for hierarchy in "${hierarchies[@]}"; do find "$hierarchy/$cgroup" -depth -type d -delete; done
}

start_runtime() {
  mkdir cni
  cat >cni/pods.conflist <<EOF
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.9.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOF
  cat >containerd.toml <<EOF
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true
  disable_hugetlb_controller = true
  cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
EOF
  daemon containerd --config containerd.toml
  await ctr version
  for image in pause amoeba; do ctr --namespace k8s.io images import $image.tar; done
}

start_cluster() {
  export KUBECONFIG=$PWD/kubeconfig HOME=$PWD
  openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=node -addext subjectAltName=IP:$node \
    -out cert.pem -keyout key.pem 2>/dev/null
  echo sesame,admin,1,system:masters >tokens
  kubectl config set-cluster check --server=https://$node:6443 --certificate-authority=cert.pem
  kubectl config set-credentials admin --token=sesame
  kubectl config set-context check --cluster=check --user=admin
  kubectl config use-context check

  daemon etcd --data-dir=etcd
  daemon kube-apiserver --etcd-servers=http://localhost:2379 --advertise-address=$node \
    --tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens \
    --service-account-issuer=check --service-account-key-file=cert.pem \
    --service-account-signing-key-file=key.pem --service-cluster-ip-range=10.9.2.0/24 \
    --kubelet-preferred-address-types=InternalIP
  await kubectl get --raw /readyz
  daemon kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false
  daemon kube-scheduler --kubeconfig=kubeconfig --leader-elect=false
  daemon kube-proxy --kubeconfig=kubeconfig --conntrack-max-per-core=0
  printf '.:53 {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s check\n }\n}\n' \
    $node "$KUBECONFIG" >Corefile
  daemon coredns -conf Corefile
  cat >kubelet.yaml <<EOF
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupRoot: /$cgroup
clusterDNS: [$node]
clusterDomain: cluster.local
resolvConf: /dev/null
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
failSwapOn: false
oomScoreAdj: 0
EOF
  daemon kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip=$node --root-dir="$PWD/kubelet"
  await kubectl wait --for=condition=Ready node/node
}
