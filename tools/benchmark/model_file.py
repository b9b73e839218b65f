"""What a benchmark needs to know of a GGUF file, and its place in the page cache."""

import dataclasses
import functools
import itertools
import os
from pathlib import Path

import gguf


class _Header(gguf.GGUFReader):
    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        """Takes sizes from offsets, since the package refuses types that it lacks, like MXFP4."""
        starts = sorted((int(field.parts[-1][0]), field.name) for field in fields)
        spans = itertools.pairwise([*starts, (len(self.data) - start_offs, "")])
        self.sizes = {name: end - start for (start, name), (end, _) in spans}


@dataclasses.dataclass(frozen=True)
class ModelFile:
    vocab: int
    layers: int
    dense_layers: int  # The cache holds the FFN of each as one expert.
    experts: int  # Routed ones, over all layers.
    expert_bytes: float  # Of one, on average.
    dense_bytes: int  # Those that every step reads.
    random_weights: bool
    token_demands: int  # The experts that one token asks of the cache.

    @property
    def slots(self) -> int:
        """Enough to cache everything."""
        return self.experts + self.dense_layers

    def step_bytes(self, demands: float) -> float:
        """The weights that a step reads, given how many experts it asks of the cache."""
        return self.dense_bytes + (demands - self.dense_layers) * self.expert_bytes

    @property
    def routing(self) -> str:
        return "random weights" if self.random_weights else "real routing"


@functools.cache
def read_model(path: Path) -> ModelFile:
    header = _Header(path)
    architecture = header.fields["general.architecture"].contents()
    tokens = header.fields["tokenizer.ggml.tokens"]
    layers = header.fields[f"{architecture}.block_count"].contents()
    routed = {name: size for name, size in header.sizes.items() if "_exps." in name}
    if not routed:
        raise ValueError(f"{path} has no routed experts")
    moe_layers = len({name.split(".")[1] for name in routed})
    experts = moe_layers * header.fields[f"{architecture}.expert_count"].contents()
    # A step reads one row of the embeddings, unless they are the head too.
    unread = header.sizes["token_embd.weight"] if "output.weight" in header.sizes else 0
    last_token = len(tokens.data) - 1
    return ModelFile(
        vocab=len(tokens.data),
        layers=layers,
        dense_layers=layers - moe_layers,
        experts=experts,
        expert_bytes=sum(routed.values()) / experts,
        dense_bytes=sum(header.sizes.values()) - sum(routed.values()) - unread,
        random_weights=tokens.contents(last_token) == made_up_word(last_token),
        token_demands=layers
        + moe_layers * (header.fields[f"{architecture}.expert_used_count"].contents() - 1),
    )


def made_up_word(token: int) -> str:
    """A token's text in a model with random weights."""
    return f"▁w{token}"


def drop_from_page_cache(path: Path) -> None:
    """Pages that a process has mapped stay."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_into_page_cache(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
