"""Amoeba from Python. `LLMClient` talks to a server, and `MoE` runs one for a local model."""

from ._client import LLMClient
from ._moe import MoE, Streamer
from ._types import AmoebaError, Chat, Generation, GenerationParams, Prompt, ScoredToken, Usage

__all__ = [
    "AmoebaError",
    "Chat",
    "Generation",
    "GenerationParams",
    "LLMClient",
    "MoE",
    "Prompt",
    "ScoredToken",
    "Streamer",
    "Usage",
]
