# llama.cpp, as a reference for results. This build has no vector code, so it is
# no peer for speed.
channels: [conda-forge]
dependencies:
  - llama.cpp=*=cpu_*
