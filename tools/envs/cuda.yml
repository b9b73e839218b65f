# The CUDA compiler and runtime, for checking the kernels on a machine that has
# no toolkit.
channels: [conda-forge]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-static
