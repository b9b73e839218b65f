"""Seeded tiny checkpoints, written by transformers and by the gguf package."""

from tests.checkpoints import encoder_decoders
from tests.checkpoints.recent import RECENT
from tests.checkpoints.tiny import FAMILIES, load_reference, make_tiny
from tests.checkpoints.to_gguf import write_gguf

# Every name that `make_tiny` takes. FAMILIES has the decoders.
ALL_FAMILIES = [*FAMILIES, *encoder_decoders.FAMILIES]
# Those that `write_gguf` takes.
WRITTEN_FAMILIES = [family for family in FAMILIES if family not in RECENT]

__all__ = [
    "ALL_FAMILIES",
    "FAMILIES",
    "WRITTEN_FAMILIES",
    "load_reference",
    "make_tiny",
    "write_gguf",
]
