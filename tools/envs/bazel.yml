# Bazel pins another gRPC than the programs link, so it lives apart.
channels: [conda-forge]
dependencies:
  - bazel=7.7.1
