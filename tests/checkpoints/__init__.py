"""Seeded tiny checkpoints, written by transformers and by the gguf package."""

from tests.checkpoints.tiny import FAMILIES, load_reference, make_tiny
from tests.checkpoints.to_gguf import write_gguf

__all__ = ["FAMILIES", "load_reference", "make_tiny", "write_gguf"]
