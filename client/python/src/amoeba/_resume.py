"""How a call outlives its server."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

from ._types import Generation, GenerationParams, Prompt
from ._wire import Schema

PAUSE_SECONDS = 0.1
# In a row, with nothing received. The request itself may be what kills them.
_MOST_LOSSES = 3


def _was_accepted(error: Any) -> bool:
    """Whether a server had taken on the call that raised this grpc.RpcError."""
    return any(key == "amoeba-accepted" for key, _ in error.initial_metadata() or ())


class Patience:
    """Decides whether a call that has failed is made again."""

    def __init__(self, resume_timeout: float, timeout: float | None = None) -> None:
        self._resume_timeout = resume_timeout
        self._end = None if timeout is None else time.monotonic() + timeout
        self._losses = 0
        self._last_loss: Exception | None = None
        self._deadline = 0.0

    @property
    def timeout(self) -> float | None:
        """What is left of the time for all the calls together."""
        return None if self._end is None else max(0.0, self._end - time.monotonic())

    def note_progress(self) -> None:
        self._losses = 0

    def follow(self, other: "Patience") -> None:
        """Waits as long as `other`, for a call that was made while the server was away."""
        if other._deadline > max(self._deadline, time.monotonic()):
            self._losses = max(self._losses, 1)
            self._last_loss, self._deadline = other._last_loss, other._deadline

    def check(self, error: Any) -> None:
        """Returns if the call should be made again after this grpc.RpcError, and else raises."""
        code, accepted = error.code().name, _was_accepted(error)
        if code == "UNAVAILABLE" and accepted:
            self._losses += 1
            self._last_loss = error
            self._deadline = time.monotonic() + self._resume_timeout
        # The other replicas are busy with the lost one's requests.
        busy = code == "RESOURCE_EXHAUSTED" and not accepted
        if self._losses == 0 or not (code == "UNAVAILABLE" or busy):
            raise error
        if self._losses >= _MOST_LOSSES or time.monotonic() >= self._deadline:
            raise self._last_loss or error


@dataclasses.dataclass
class _Answer:
    started: bool = False
    seed: int | None = None
    token_ids: list[int] = dataclasses.field(default_factory=list)
    prompt_scores: int = 0
    #: Of those, how many the current call will send again.
    repeated_scores: int = 0
    finished: bool = False


class Received:
    """What a stream has given of each prompt, over all its calls."""

    def __init__(
        self, schema: Schema, prompts: Sequence[Prompt], params: GenerationParams | None
    ) -> None:
        self._schema, self._prompts, self._params = schema, prompts, params
        self._answers = [_Answer() for _ in prompts]
        self._asked: list[int] = []

    @property
    def complete(self) -> bool:
        return bool(self._answers) and all(answer.finished for answer in self._answers)

    def next_request(self) -> bytes:
        """For the rest of the prompts that are unfinished."""
        self._asked = [i for i, answer in enumerate(self._answers) if not answer.finished]
        continuations = {}
        for place, index in enumerate(self._asked):
            answer = self._answers[index]
            answer.repeated_scores = answer.prompt_scores
            if answer.started:
                continuations[place] = {"seed": answer.seed, "token_ids": answer.token_ids}
        prompts = [self._prompts[index] for index in self._asked]
        return self._schema.request(prompts, self._params, continuations)

    def take(self, response: bytes) -> Generation:
        """A part of that call, as the first call would have given it."""
        part = self._schema.part(response)
        index = self._asked[part.prompt_index]
        answer = self._answers[index]
        scores = part.prompt_logprobs[answer.repeated_scores :]
        answer.repeated_scores -= len(part.prompt_logprobs) - len(scores)
        answer.prompt_scores += len(scores)
        answer.token_ids += part.token_ids
        answer.finished = part.finish_reason is not None
        part = dataclasses.replace(part, prompt_index=index, prompt_logprobs=scores)
        if answer.started:
            return dataclasses.replace(part, seed=None, prompt_token_ids=[])
        answer.started, answer.seed = True, part.seed
        return part
