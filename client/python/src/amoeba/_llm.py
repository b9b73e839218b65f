"""A local model behind the offline interface of vLLM."""

import contextlib
import os
import random
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from tqdm.auto import tqdm  # type: ignore[import-untyped]

from ._client import LLMClient
from ._engine import Engine
from ._outputs import RequestOutput, SamplingParams
from ._types import Chat, Generation

# vLLM's names for flags of `amoeba serve`.
_FLAGS = {
    "max_model_len": "max_seq_length",
    "max_num_seqs": "max_batch_size",
    "max_num_batched_tokens": "max_batch_tokens",
    "gpu_memory_utilization": "device_memory",
}
# Scripts often pass these, which change nothing here.
_IGNORED = ("trust_remote_code", "enforce_eager", "disable_log_stats", "dtype")
_CHECKPOINT_DEFAULTS = SamplingParams(
    temperature=None,
    top_p=None,
    top_k=None,
    min_p=None,
    presence_penalty=None,
    frequency_penalty=None,
    repetition_penalty=None,
)

Messages = Sequence[Mapping[str, Any]]
Params = SamplingParams | Sequence[SamplingParams] | None


class LLM:
    """Starts an engine for `model`: a Hugging Face folder, a GGUF file or a hub name.

    `options` are the flags of `amoeba serve`, such as host_memory="8GiB" or
    tensor_parallel_size=2. `seed` makes sampling repeatable. The engine ends with `close`, with
    this object or with the process.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, seed: int | None = None, **options: object
    ) -> None:
        if options.pop("enable_prefix_caching", None) is False:
            options["no_prefix_cache"] = True
        flags = {
            _FLAGS.get(name, name): value
            for name, value in options.items()
            if value is not None and name not in _IGNORED
        }
        self._engine = Engine(os.fspath(model), flags)
        self._random = random.Random(seed)
        self.client = LLMClient(self._engine.address, api_key=self._engine.api_key)

    def generate(
        self, prompts: Any, sampling_params: Params = None, *, use_tqdm: bool = True
    ) -> list[RequestOutput]:
        """A result for each prompt, in order. One that fails has an `error`, and a warning says so.

        A prompt is a text, a Chat, token ids, {"prompt": TEXT} or {"prompt_token_ids": IDS}. Give
        one, or any iterable of them, with one SamplingParams for all or one for each.
        """
        is_one = isinstance(prompts, str | Chat | Mapping)
        batch: list[Any] = [prompts] if is_one else list(prompts)
        if batch and isinstance(batch[0], Integral):
            batch = [batch]
        batch = list(map(_unwrapped, batch))
        given = _CHECKPOINT_DEFAULTS if sampling_params is None else sampling_params
        params = [given] * len(batch) if isinstance(given, SamplingParams) else list(given)
        if len(params) != len(batch):
            raise ValueError(f"there are {len(batch)} prompts, but {len(params)} SamplingParams")
        seeds = [self._random.getrandbits(64) if p.seed is None else p.seed for p in params]
        places = [(i, choice) for i, each in enumerate(params) for choice in range(each.n)]
        requests = ((batch[i], params[i].for_request(seeds[i] + choice)) for i, choice in places)

        results: dict[int, Generation | Exception] = {}
        with contextlib.closing(self.client.generate_each(requests)) as ends:
            results.update(tqdm(ends, "Processed prompts", len(places), disable=not use_tqdm))
        outputs = [
            RequestOutput(str(i), prompt if isinstance(prompt, str) else None)
            for i, prompt in enumerate(batch)
        ]
        for index, (i, _) in enumerate(places):
            outputs[i].add(results[index], params[i])
        if failed := [output for output in outputs if output.error]:
            warnings.warn(
                f"{len(failed)} of {len(outputs)} prompts failed. Prompt {failed[0].request_id}: "
                f"{failed[0].error}",
                stacklevel=2,
            )
        return outputs

    def chat(
        self,
        messages: Messages | Iterable[Messages],
        sampling_params: Params = None,
        *,
        use_tqdm: bool = True,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """`generate` for one conversation, or for an iterable of them."""
        items: list[Any] = list(messages)
        talks = [items] if items and isinstance(items[0], Mapping) else items
        chats = [Chat(talk, tools, chat_template_kwargs) for talk in talks]
        return self.generate(chats, sampling_params, use_tqdm=use_tqdm)

    def close(self) -> None:
        self.client.close()
        self._engine.stop()

    def __enter__(self) -> "LLM":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _unwrapped(prompt: Any) -> Any:
    if isinstance(prompt, Mapping):
        return prompt.get("prompt_token_ids", prompt.get("prompt", prompt))
    return prompt
