# What the CPU kernels link, for linux-aarch64.
channels: [conda-forge]
dependencies:
  - libabseil=20260107
  - glog=0.7
  - libhwy=1.3
