# The `hf` command, which downloads models.
channels: [conda-forge]
dependencies:
  - python=3.12
  - huggingface_hub=1.32
