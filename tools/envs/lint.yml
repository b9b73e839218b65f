# Formatters and linters.
channels: [conda-forge]
dependencies:
  - clang-tools=22
  - clang-22  # For the compiler's own headers.
  - buildifier=8.5
  - shellcheck=0.11
  - ruff=0.16
