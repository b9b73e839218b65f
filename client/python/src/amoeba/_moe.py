"""A local model behind the `generate` of transformers."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from ._arrays import Rows, like, to_rows
from ._client import LLMClient
from ._engine import Engine
from ._types import GenerationParams

Ids = TypeVar("Ids")

# The options that `generate` takes, with the defaults of transformers.
_DEFAULTS: dict[str, Any] = {
    "max_new_tokens": None,
    "max_length": None,
    "min_new_tokens": None,
    "stop_strings": None,
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "min_p": None,
    "repetition_penalty": None,
    "eos_token_id": None,
    "pad_token_id": None,
    "forced_bos_token_id": None,
    "seed": None,
}
_DEFAULT_NEW_TOKENS = 20
# Scripts often pass these, which change nothing here.
_IGNORED = ("use_cache", "token_type_ids", "tokenizer")
_ONLY_VALUES = {"num_beams": 1, "num_return_sequences": 1, "return_dict_in_generate": False}


class Streamer(Protocol):
    """Such as transformers.TextStreamer."""

    def put(self, value: Any, /) -> object: ...
    def end(self) -> object: ...


def _engine_flags(config: Mapping[str, object]) -> dict[str, object]:
    flags = {name: value for name, value in config.items() if value is not None}
    if (folder := flags.pop("offload_path", None)) is not None:
        if "offload_dir" in flags:
            raise ValueError("give offload_path or offload_dir, not both")
        flags["offload_dir"] = folder
    if (ratio := flags.pop("device_memory_ratio", None)) is not None:
        if not isinstance(ratio, int | float) or not 0 < ratio <= 1:
            raise ValueError(f"device_memory_ratio is {ratio!r}, but must be above 0 and at most 1")
        if "device_memory" in flags:
            raise ValueError("give device_memory_ratio or device_memory, not both")
        flags["device_memory"] = f"{ratio:f}"
    return flags


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _as_list(ids: Any) -> list[int]:
    plain = ids.tolist() if hasattr(ids, "tolist") else ids
    return [plain] if isinstance(plain, int) else list(plain or ())


class MoE:
    """Starts an engine for `checkpoint`: a Hugging Face folder, a GGUF file or a hub name.

    `config` has `device_memory_ratio`, `offload_path` and the flags of `amoeba serve`, such as
    {"host_memory": "8GiB"}. The engine ends with `close`, with this object or with the process.
    """

    def __init__(
        self, checkpoint: str | os.PathLike[str], config: Mapping[str, object] | None = None
    ) -> None:
        self._engine = Engine(os.fspath(checkpoint), _engine_flags(config or {}))
        #: For prompts as text or chats.
        self.client = LLMClient(self._engine.address, api_key=self._engine.api_key)
        self._has_encoder = self.client.status()["has_encoder"]
        self._folder = self._engine.checkpoint
        self._settings = _read_json(self._folder / "generation_config.json") or _read_json(
            self._folder / "config.json"
        )

    def generate(
        self,
        input_ids: Ids,
        attention_mask: object = None,
        *,
        streamer: Streamer | None = None,
        **options: Any,
    ) -> Ids:
        """Continues each row of `input_ids`, which may be padded on either side.

        Returns the same type: each row as it was given, then its new tokens, then padding. For an
        encoder-decoder, a row has only the decoder's tokens. `options` are as in transformers, and
        by default those of the checkpoint's generation_config.json.
        """
        options = self._complete(options)
        rows = to_rows(input_ids, "input_ids")
        prompts = self._unpad(rows, attention_mask, options)
        steps_left = self._new_tokens(1 if self._has_encoder else len(rows[0]), options)
        language = None
        if self._has_encoder:
            forced = _as_list(options["forced_bos_token_id"])
            language = self._added_tokens.get(forced[0], str(forced[0])) if forced else None
            rows = [[self._settings["decoder_start_token_id"], *forced] for _ in rows]
            steps_left -= len(forced)

        eos = options["eos_token_id"]
        # What is left unset, the server would take from the checkpoint.
        params = GenerationParams(
            max_new_tokens=steps_left,
            min_new_tokens=options["min_new_tokens"],
            temperature=options["temperature"] if options["do_sample"] else 0,
            top_k=options["top_k"] or 0,
            top_p=1 if options["top_p"] is None else options["top_p"],
            min_p=options["min_p"] or 0,
            repetition_penalty=options["repetition_penalty"] or 1,
            presence_penalty=0,
            frequency_penalty=0,
            stop_strings=options["stop_strings"],
            # In transformers, a stop string can be a special token.
            skip_special_tokens=False,
            seed=options["seed"],
            stop_token_ids=eos,
            ignore_eos=bool(eos),
            target_language=language,
        )
        pad = next(iter(_as_list(options["pad_token_id"]) + eos), None)
        feed = _Feed(streamer, input_ids, rows)
        answers: Rows = [[] for _ in rows]
        for column in self._columns(prompts, params, pad, answers):
            feed.put(column)
            for row, token in zip(rows, column, strict=True):
                row.append(token)
        feed.end(answers)
        return cast(Ids, like(input_ids, rows))

    def close(self) -> None:
        self.client.close()
        self._engine.stop()

    def __enter__(self) -> "MoE":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every option: as given, or else the checkpoint's, or else the default."""
        for name, value in given.items():
            if name in _DEFAULTS or name in _IGNORED or value is None:
                continue
            if name in _ONLY_VALUES and value == _ONLY_VALUES[name]:
                continue
            raise ValueError(
                f"generate does not support {name}={value!r}. It takes {', '.join(_DEFAULTS)}."
            )
        stored = {k: v for k, v in self._settings.items() if k in _DEFAULTS and v is not None}
        if given.get("max_length") is not None:
            stored.pop("max_new_tokens", None)
        options = {**_DEFAULTS, **stored, **given}
        return {**options, "eos_token_id": _as_list(options["eos_token_id"])}

    @staticmethod
    def _unpad(rows: Rows, attention_mask: object, options: Mapping[str, Any]) -> Rows:
        if attention_mask is None:
            # As in transformers, padding is recognised unless it looks like an end token.
            pad = options["pad_token_id"]
            if pad in options["eos_token_id"]:
                pad = None
            return [[token for token in row if token != pad] for row in rows]
        masks = to_rows(attention_mask, "attention_mask")
        if (len(masks), len(masks[0])) != (len(rows), len(rows[0])):
            raise ValueError("attention_mask must have the shape of input_ids")
        return [
            [token for token, real in zip(row, mask, strict=True) if real]
            for row, mask in zip(rows, masks, strict=True)
        ]

    @staticmethod
    def _new_tokens(width: int, options: Mapping[str, Any]) -> int:
        if options["max_new_tokens"] is not None:
            return int(options["max_new_tokens"])
        if (length := options["max_length"]) is None:
            return _DEFAULT_NEW_TOKENS
        if length <= width:
            raise ValueError(
                f"max_length is {length}, but input_ids already has {width} tokens. "
                "Give max_new_tokens."
            )
        return int(length - width)

    @functools.cached_property
    def _added_tokens(self) -> dict[int, str]:
        tokens = _read_json(self._folder / "tokenizer.json").get("added_tokens", [])
        return {token["id"]: token["content"] for token in tokens}

    def _columns(
        self, prompts: Rows, params: GenerationParams, pad: int | None, answers: Rows
    ) -> Iterator[list[int]]:
        """Fills `answers`, and yields each step's tokens as soon as every row has got that far."""
        running = set(range(len(prompts)))
        step = 0
        with contextlib.closing(self.client.generate(prompts, params, stream=True)) as parts:
            for part in parts:
                answers[part.prompt_index] += part.token_ids
                if part.finish_reason:
                    running.remove(part.prompt_index)
                lengths = [len(answers[row]) for row in running] or [max(map(len, answers))]
                while step < min(lengths):
                    # A GGUF file names no padding here, so a row repeats its end token.
                    yield [
                        row[step] if step < len(row) else row[-1] if pad is None else pad
                        for row in answers
                    ]
                    step += 1


class _Feed:
    """Gives a streamer the first rows, and then one token for each row at a time.

    A streamer that refuses batches, as TextStreamer does, gets one row after another at the end.
    """

    def __init__(self, streamer: Streamer | None, input_ids: object, rows: Rows) -> None:
        self._streamer = streamer
        self._convert = functools.partial(like, input_ids, for_streamer=True)
        self._postponed: Rows = []
        try:
            self.put(rows)
        except ValueError:
            if len(rows) == 1:
                raise
            self._postponed = [list(row) for row in rows]

    def put(self, values: list[int] | Rows) -> None:
        if self._streamer is not None and not self._postponed:
            self._streamer.put(self._convert(values))

    def end(self, answers: Rows) -> None:
        if self._streamer is None:
            return
        if not self._postponed:
            self._streamer.end()
        for row, answer in zip(self._postponed, answers, strict=False):
            self._streamer.put(self._convert([row]))
            self._streamer.put(self._convert(answer))
            self._streamer.end()
