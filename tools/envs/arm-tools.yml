# What tools/arm_check.sh compiles and runs with.
channels: [conda-forge]
dependencies:
  - gxx_linux-aarch64=15.2
  - qemu-execve-aarch64=10.2
