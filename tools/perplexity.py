"""Compares Amoeba's perplexity with llama.cpp's, on the same GGUF file and the same tokens.

Run it from the repository's root as `python -m tools.perplexity`.
"""

import argparse
import json
import math
import re
import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.serving import AMOEBA, Server

CHUNK_TOKENS = 512


def run_peer(options: argparse.Namespace) -> tuple[float, list[list[int]]]:
    """llama-perplexity's figure, and the chunks of tokens that it cut the text into."""
    with tempfile.NamedTemporaryFile() as saved:
        command = [options.peer, "--model", options.model, "--file", options.text]
        command += ["--ctx-size", CHUNK_TOKENS, "--chunks", options.chunks]
        command += ["--threads", options.threads, "--save-all-logits", saved.name]
        result = subprocess.run(
            [str(word) for word in command], capture_output=True, text=True, errors="replace"
        )
        figure = re.search(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)
        if figure is None:
            sys.exit(f"{options.peer} gave no perplexity:\n{result.stderr[-2000:]}")
        _magic, length, _vocab_size, count = struct.unpack("<8s3i", saved.read(20))
        chunks = struct.iter_unpack(f"<{length}i", saved.read(4 * length * count))
        return float(figure[1]), [list(chunk) for chunk in chunks]


def run_amoeba(options: argparse.Namespace, chunks: list[list[int]]) -> float:
    """Scores as llama-perplexity does: any BOS replaces each chunk's first token, and only the
    predictions made from the second half of a chunk count."""
    bos = json.loads(subprocess.check_output([AMOEBA, "tokenize", options.model], input=b""))
    prompts = [bos + chunk[len(bos) :] for chunk in chunks]
    flags = ["--threads", options.threads, "--max-seq-length", 2 * CHUNK_TOKENS]
    with Server(options.store or options.model, *flags) as server:
        scored = server.generate(prompts, max_new_tokens=0, prompt_logprobs=True)
    tokens = [token for chunk in scored for token in chunk.prompt_logprobs[CHUNK_TOKENS // 2 :]]
    return math.exp(-statistics.fmean(token.logprob for token in tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("text", type=Path, help=f"a text of at least {2 * CHUNK_TOKENS} tokens")
    parser.add_argument("peer", type=Path, help="the llama-perplexity program")
    parser.add_argument("--chunks", type=int, default=4, help=f"of {CHUNK_TOKENS} tokens, at most")
    parser.add_argument("--store", type=Path, help="of the same model, for Amoeba to run instead")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    try:
        theirs, chunks = run_peer(options)
        ours = run_amoeba(options, chunks)
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    print(f"{options.model.name}: {len(chunks)} chunks of {CHUNK_TOKENS} tokens")
    print(f"llama.cpp {theirs:.4f}  amoeba {ours:.4f}  ratio {ours / theirs:.4f}")


if __name__ == "__main__":
    main()
