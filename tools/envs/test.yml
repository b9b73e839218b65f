# The outside references that the tests compare with, and the clients they drive.
channels: [conda-forge]
dependencies:
  - pytorch-cpu=2.13
  - transformers=5.17
  - accelerate
  - gguf
  - jinja2
  - sentencepiece
  - pytest
  - grpcio
  - protobuf
  - psutil
  - openai
  - anthropic
  - selenium
  - curl
  - grpcurl
  - jsonschema
  - prometheus_client
  - matplotlib-base
  - pip
  - hatchling
  - mypy=2.3
  - types-protobuf
