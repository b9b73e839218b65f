"""The parameters and results of `LLM`, with the names that vLLM gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ._types import Generation, GenerationParams, ScoredToken, StructuredOutputsParams


@dataclass(kw_only=True)
class SamplingParams:
    """How to generate. What is None has the checkpoint's default."""

    #: Answers for each prompt. The seed grows by one from each to the next.
    n: int = 1
    #: None is until the context is full.
    max_tokens: int | None = 16
    min_tokens: int | None = None
    temperature: float | None = 1.0
    top_p: float | None = 1.0
    #: 0 and -1 keep all tokens.
    top_k: int | None = 0
    min_p: float | None = 0.0
    presence_penalty: float | None = 0.0
    frequency_penalty: float | None = 0.0
    repetition_penalty: float | None = 1.0
    logit_bias: Mapping[int, float] | None = None
    seed: int | None = None
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    #: How many alternatives to report with each token, and with each of the prompt's.
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    structured_outputs: StructuredOutputsParams | None = None

    def __post_init__(self) -> None:
        if self.n < 1:
            raise ValueError(f"n is {self.n}, but must be 1 or more")

    def for_request(self, seed: int) -> GenerationParams:
        counts = [count for count in (self.logprobs, self.prompt_logprobs) if count is not None]
        return GenerationParams(
            max_new_tokens=self.max_tokens,
            min_new_tokens=self.min_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=0 if self.top_k == -1 else self.top_k,
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            logit_bias=self.logit_bias,
            seed=seed % 2**64,
            stop_strings=self.stop,
            stop_token_ids=self.stop_token_ids,
            include_stop=self.include_stop_str_in_output,
            ignore_eos=self.ignore_eos,
            skip_special_tokens=self.skip_special_tokens,
            logprobs=max(counts, default=None),
            prompt_logprobs=self.prompt_logprobs is not None,
            structured_outputs=self.structured_outputs,
            prompt_token_ids=True,
        )


@dataclass(frozen=True)
class Logprob:
    logprob: float
    #: 1 is the likeliest. None if it is not among the alternatives.
    rank: int | None
    decoded_token: str


@dataclass(frozen=True)
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    finish_reason: Literal["stop", "length", "error"] | None
    #: The stop string or stop token that ended it. None for the model's own end.
    stop_reason: str | int | None = None
    #: For each token: it and its alternatives, by id.
    logprobs: list[dict[int, Logprob]] | None = None
    cumulative_logprob: float | None = None


@dataclass
class RequestOutput:
    request_id: str
    #: None unless it was given as text.
    prompt: str | None
    prompt_token_ids: list[int] = field(default_factory=list)
    #: The first token has none.
    prompt_logprobs: list[dict[int, Logprob] | None] | None = None
    outputs: list[CompletionOutput] = field(default_factory=list)
    finished: bool = True
    num_cached_tokens: int = 0
    #: Why it failed. Its outputs then have no text, and the finish reason "error".
    error: Exception | None = None

    def add(self, result: Generation | Exception, params: SamplingParams) -> None:
        index = len(self.outputs)
        if isinstance(result, Exception):
            self.error = result
            self.outputs.append(CompletionOutput(index, "", [], "error"))
            return
        if index == 0 and result.usage:
            self.num_cached_tokens = result.usage.cached_tokens
        self.prompt_token_ids = result.prompt_token_ids
        if (count := params.prompt_logprobs) is not None:
            self.prompt_logprobs = [None, *_by_id(result.prompt_logprobs, count)]
        stops = [token for token in result.token_ids[-1:] if token in (params.stop_token_ids or ())]
        count = params.logprobs
        self.outputs.append(
            CompletionOutput(
                index,
                result.text,
                result.token_ids,
                result.finish_reason,
                stop_reason=result.stop_string or (stops[0] if stops else None),
                logprobs=None if count is None else _by_id(result.logprobs, count),
                cumulative_logprob=None
                if count is None
                else sum(t.logprob for t in result.logprobs),
            )
        )


def _by_id(tokens: list[ScoredToken], alternatives: int) -> list[dict[int, Logprob]]:
    return [
        {token.id: Logprob(token.logprob, None, token.text)}
        | {
            other.id: Logprob(other.logprob, rank, other.text)
            for rank, other in enumerate(token.alternatives[:alternatives], 1)
        }
        for token in tokens
    ]
