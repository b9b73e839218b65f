# The outside references that the tests compare with.
channels: [conda-forge]
dependencies:
  - pytorch-cpu=2.13
  - transformers=5.17
  - gguf
  - jinja2
  - sentencepiece
  - pytest
  - grpcio
  - protobuf
  - psutil
  - mypy=2.3
