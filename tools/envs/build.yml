# The compiler and the libraries that the programs link.
channels: [conda-forge]
dependencies:
  - gxx_linux-64=14.4
  - lld=22
  - patchelf=0.19
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - glog=0.7
  - gtest=1.18
  - libhwy=1.4
  - libhwloc=2.15
  - ucx=1.22
  - pcre2=10.47
  - libsentencepiece=0.2.1
  - libutf8proc=2.11
  - nlohmann_json=3.12
  - cli11=2.7
  - libedit=3.1
  - indicators=2.3
  - cpp-httplib=0.43
  - prometheus-cpp=1.3
  - minizip=4.2
  - benchmark=1.9
