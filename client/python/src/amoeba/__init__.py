"""Amoeba from Python. `LLMClient` talks to a server. `LLM` and `MoE` run one for a local model."""

from ._client import LLMClient
from ._llm import LLM
from ._moe import MoE, Streamer
from ._outputs import CompletionOutput, Logprob, RequestOutput, SamplingParams
from ._types import (
    AmoebaError,
    Chat,
    Generation,
    GenerationParams,
    Prompt,
    ScoredToken,
    StructuredOutputsParams,
    Usage,
)

__all__ = [
    "LLM",
    "AmoebaError",
    "Chat",
    "CompletionOutput",
    "Generation",
    "GenerationParams",
    "LLMClient",
    "Logprob",
    "MoE",
    "Prompt",
    "RequestOutput",
    "SamplingParams",
    "ScoredToken",
    "Streamer",
    "StructuredOutputsParams",
    "Usage",
]
