"""Runs a model in Amoeba and in transformers, and names the first tensor that differs.

Run it from the repository's root as `python -m tools.compare_layers`, after
`tools/bazel build //tests/programs:dump_logits`. It compares what goes into and comes out of the
norm that opens each sublayer, and the logits. So a wrong "FFN input" points at that layer's
attention, and a wrong "attention input" at the FFN before it.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import transformers

DUMP_LOGITS = (
    Path(__file__).resolve().parent.parent / "bazel-bin" / "tests" / "programs" / "dump_logits"
)

Rows = npt.NDArray[np.float32]


def read_intermediates(path: Path) -> Iterator[tuple[str, Rows]]:
    with path.open("rb") as file:
        while header := file.readline().decode():
            layer, rows, cols, name = header.strip().split(" ", 3)
            values = np.frombuffer(file.read(4 * int(rows) * int(cols)), np.float32)
            if name != "logits":  # These come in pieces, and before their scale.
                label = name if layer == "-1" else f"layer {layer} {name}"
                yield label, values.reshape(int(rows), -1)


def run_amoeba(model: Path, backend: str, inputs: dict[str, list[int]]) -> list[tuple[str, Rows]]:
    length = len(inputs["tokens"])
    with tempfile.TemporaryDirectory() as folder:
        logits, intermediates = Path(folder, "logits"), Path(folder, "intermediates")
        command = [str(DUMP_LOGITS), str(model), f"--backend={backend}", f"--prefill={length}"]
        command += [f"--{name}={','.join(map(str, ids))}" for name, ids in inputs.items()]
        command += [f"--output={logits}", f"--intermediates={intermediates}"]
        if subprocess.run(command).returncode != 0:
            sys.exit(f"Amoeba could not run {model}")
        last = ("logits", np.fromfile(logits, np.float32).reshape(length, -1))
        return [*read_intermediates(intermediates), last]


def run_transformers(model: Any, inputs: dict[str, list[int]]) -> list[Rows]:
    seen = []

    def note(_module: torch.nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        seen.extend([arguments[0].clone(), output.clone()])

    for name, module in model.named_modules():
        if "Norm" in type(module).__name__ and not re.search(r"(self|linear)_attn\.", name):
            module.register_forward_hook(note)
    names = {"source": "input_ids", "tokens": "decoder_input_ids"}
    if "source" not in inputs:
        names = {"tokens": "input_ids"}
    with torch.no_grad():
        result = model(**{names[name]: torch.tensor([ids]) for name, ids in inputs.items()})
    return [each.reshape(-1, each.shape[-1]).numpy() for each in [*seen, result.logits]]


def load_reference(folder: Path) -> Any:
    kind: Any = transformers.AutoModelForCausalLM
    if transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder:
        kind = transformers.AutoModelForSeq2SeqLM
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def first_difference(ours: list[tuple[str, Rows]], theirs: list[Rows], tolerance: float) -> str:
    """Prints each tensor's largest error until one is too large, and describes that one."""
    for (name, actual), expected in zip(ours, theirs, strict=False):
        if actual.shape != expected.shape:
            return f"{name} has the shape {actual.shape}, not {expected.shape}"
        lengths = np.linalg.norm(expected, axis=1) + np.finfo(np.float32).tiny
        errors = np.linalg.norm(actual - expected, axis=1) / lengths
        print(f"{name:<36}{errors.max():.1e}")
        wrong = np.flatnonzero(~(errors <= tolerance))
        if wrong.size > 0:
            return f"{name}, at {wrong.size} of {errors.size} positions, from position {wrong[0]}"
    return ""


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder or a GGUF file")
    parser.add_argument("--reference", type=Path, help="transformers' folder, if it is another")
    parser.add_argument("--length", type=int, default=40, help="of the seeded random tokens")
    parser.add_argument("--backend", default="cpu", help="see tests/programs/named_backend.h")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=0.02,
        help="for a position's error over its length; quantised weights need more",
    )
    options = parser.parse_args(arguments)

    reference = load_reference(options.reference or options.model)
    random = np.random.default_rng(0)
    vocab_size = reference.get_input_embeddings().weight.shape[0]
    names = ["source", "tokens"] if reference.config.is_encoder_decoder else ["tokens"]
    # The lowest ids include padding, which some models treat apart.
    inputs = {name: random.integers(4, vocab_size, options.length).tolist() for name in names}
    ours = run_amoeba(options.model, options.backend, inputs)
    difference = first_difference(ours, run_transformers(reference, inputs), options.tolerance)
    print(f"First difference: {difference}." if difference else "No tensor differs.")
    return 1 if difference else 0


if __name__ == "__main__":
    sys.exit(main())
