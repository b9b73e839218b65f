# A node and its DNS, for tools/cluster_check.
channels: [conda-forge]
dependencies:
  - kubernetes-node=1.34
  - coredns=1.8
