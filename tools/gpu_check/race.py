"""The stage that runs Amoeba and llama.cpp on one file. Only a wrong text fails it."""

import time
from collections.abc import Iterator

from tools.gpu_check.bundle import Bundle, CheckError, Server, require
from tools.gpu_check.peer import Peer, flags_to_try
from tools.gpu_check.recipes import make_model, read_recipe

# By the share of the experts on the device: its name, and the aim for decoding over the peer's.
SHARES = {1.0: ("all", "1.2"), 0.5: ("half", ""), 0.25: ("a quarter", "2")}
# The steps of the trace that warm Amoeba up, so that it has not seen those that are timed.
WARM_UP = 128


class Race:
    def __init__(self, bundle: Bundle, peer: Peer | None) -> None:
        self._bundle = bundle
        self._peer = peer
        self._recipe = read_recipe(f"traced-{bundle.device}")
        self._model = make_model(f"traced-{bundle.device}", bundle.scratch)
        self._words: str = self._recipe["words"]
        self._half = len(self._words) // 2

    def run(self) -> Iterator[str]:
        yield f"A prefill of {len(self._words)} tokens, and decoding of the later {self._half}.\n"
        yield "| experts on the device | engine | prefill tok/s | decode tok/s |"
        yield "|---|---|---|---|"
        for share, (name, aim) in SHARES.items():
            prefill, decode, hits = self._amoeba(share)
            yield f"| {name} | Amoeba, {hits:.0%} hits | {prefill:.0f} | {decode:.1f} |"
            peers = []
            for flags in self._peer_flags(share):
                label = " ".join(map(str, ["llama.cpp", *flags]))
                try:
                    peers.append(self._llama_cpp(flags))
                    yield f"| {name} | {label} | {peers[-1][0]:.0f} | {peers[-1][1]:.1f} |"
                except CheckError as error:
                    self._bundle.seconds_left()
                    yield f"| {name} | {label} | not measured: {error} | |"
            require(peers or not self._peer, "llama.cpp ran with none of its flags")
            if peers:
                best_prefill, best_decode = map(max, zip(*peers, strict=True))
                ratios = f"{prefill / best_prefill:.2f} (aim: 1) | {decode / best_decode:.2f}"
                yield f"| {name} | **Amoeba over the best** | {ratios}{aim and f' (aim: {aim})'} |"

    def _peer_flags(self, share: float) -> list[list[object]]:
        if not self._peer:
            return []
        experts = sum(t["bytes"] for t in self._recipe["tensors"] if t["is_experts"])
        return flags_to_try(share, self._recipe["shape"]["layers"], experts)

    def _llama_cpp(self, flags: list[object]) -> tuple[float, float]:
        assert self._peer
        words, half = self._words, self._half
        _, decode = self._peer.rates(self._model, flags, words[:half], words[half:])
        prefill, _ = self._peer.rates(self._model, flags, words, words[0])
        return prefill, decode

    def _amoeba(self, share: float) -> tuple[float, float, float]:
        shape, steps = self._recipe["shape"], len(self._words)
        flags = ["--max-seq-length", 1024, "--max-batch-size", 1, "--no-prefix-cache"]
        flags += [
            "--no-speculation",
            "--expert-slots",
            int(share * shape["layers"] * shape["experts"]),
        ]
        with self._bundle.serve(self._model, 1, *flags) as server:
            self._recite(server, 1, WARM_UP)
            before = self._counts(server)
            decode = self._recite(server, self._half, steps - self._half)["decode_rate"]
            hits, misses = (b - a for a, b in zip(before, self._counts(server), strict=True))
            # The first tunes the kernels for this size.
            seconds = [self._recite(server, steps, 1)["first_token_seconds"] for _ in range(2)][-1]
        return steps / seconds, decode, hits / (hits + misses)

    def _recite(self, server: Server, prompt: int, answer: int) -> dict[str, float]:
        first, steps = self._recipe["first_word"], len(self._words)
        tokens = [first + i % steps for i in range(prompt + answer)]
        parts = server.generate([tokens[:prompt]], answer, "--greedy")
        given = [token for part in parts for token in part["tokens"]]
        require(given == tokens[prompt:], "Amoeba's text is wrong")
        return parts[-1]

    @staticmethod
    def _counts(server: Server) -> tuple[int, int]:
        time.sleep(0.5)  # The figures come with the worker's heartbeats.
        cache = server.status()["workers"][0]["cache"]
        return cache["hits"], cache["misses"]
