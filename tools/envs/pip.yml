# pip, which fetches the one library that conda-forge lacks.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
