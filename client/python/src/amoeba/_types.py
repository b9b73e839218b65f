"""Requests and results. They mirror the server's inference.proto."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


class AmoebaError(Exception):
    """A failure of the server or the connection. `code` is gRPC's, such as "INVALID_ARGUMENT"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def _keep_iterators(fields: object) -> None:
    """Turns each field that is an iterator into a list, as a second request would find it empty."""
    for name, value in vars(fields).items():
        if isinstance(value, Iterator):
            object.__setattr__(fields, name, list(value))


@dataclass(frozen=True)
class Chat:
    """A conversation for the model's chat template, with messages as transformers takes them."""

    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any]] | None = None
    #: Further variables for the template, such as enable_thinking.
    template_variables: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        _keep_iterators(self)


#: Text to continue, a chat to answer, or token ids.
Prompt = str | Chat | Sequence[int]


@dataclass(frozen=True, kw_only=True)
class StructuredOutputsParams:
    """Holds an answer to a form. Set exactly one. The names are vLLM's."""

    #: A JSON Schema, its text, or a pydantic model.
    json: Mapping[str, Any] | str | type | None = None
    #: Any JSON object.
    json_object: bool | None = None
    regex: str | None = None
    choice: Sequence[str] | None = None
    #: In GBNF or in Lark's syntax.
    grammar: str | None = None

    def __post_init__(self) -> None:
        _keep_iterators(self)
        given = [name for name, value in vars(self).items() if value not in (None, False)]
        if len(given) != 1:
            raise ValueError(f"set exactly one of {', '.join(vars(self))}")
        if isinstance(self.choice, str):
            raise TypeError("choice is a list of texts")


@dataclass(frozen=True, kw_only=True)
class GenerationParams:
    """How to generate. What is None has the checkpoint's default, or else the server's."""

    #: By default, until the context is full. Zero only scores the prompt.
    max_new_tokens: int | None = None
    #: No end token or stop comes before this many tokens.
    min_new_tokens: int | None = None
    #: 1 by default; 0 is greedy.
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    #: Added to the logits of these token ids.
    logit_bias: Mapping[int, float] | None = None
    seed: int | None = None
    stop_strings: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    #: Reports each token's log-probability and this many alternatives.
    logprobs: int | None = None
    prompt_logprobs: bool = False
    #: For a translation model such as NLLB: codes such as "eng_Latn".
    source_language: str | None = None
    target_language: str | None = None
    #: Only requests with the same API key and salt reuse each other's prefixes.
    cache_salt: str | None = None
    #: With False, the request neither reuses a prefix nor leaves one.
    cache_prompt: bool | None = None
    structured_outputs: StructuredOutputsParams | None = None
    #: Ends the text after its stop, and not before it.
    include_stop: bool | None = None
    #: Also reports the tokens that the prompt became.
    prompt_token_ids: bool | None = None

    def __post_init__(self) -> None:
        _keep_iterators(self)


@dataclass(frozen=True)
class ScoredToken:
    id: int
    logprob: float
    #: Has U+FFFD for the parts of `raw` that are not UTF-8.
    text: str
    raw: bytes
    #: Most likely first.
    alternatives: list["ScoredToken"]


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    seconds_to_first_token: float
    decode_tokens_per_second: float
    #: The prompt's tokens that came from the prefix cache.
    cached_tokens: int = 0


@dataclass(frozen=True)
class Generation:
    """A prompt's result or, in a stream, the next part of it."""

    prompt_index: int
    text: str
    token_ids: list[int]
    logprobs: list[ScoredToken]
    prompt_logprobs: list[ScoredToken]
    #: These two are None until a prompt's last part.
    finish_reason: Literal["stop", "length"] | None
    usage: Usage | None
    #: The one that ended the text, if any did.
    stop_string: str = ""
    #: In a prompt's first part, on request.
    prompt_token_ids: list[int] = field(default_factory=list)
    #: In a prompt's first part, unless it is greedy: the request's seed, or the one drawn.
    seed: int | None = field(default=None, compare=False)
