"""Builds llama.cpp, and times it on a traced model."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tools.gpu_check.bundle import Bundle, find_tool, require

PROGRAM = "llama-completion"
UNWANTED = ["BUILD_SERVER", "BUILD_APP", "BUILD_UI", "USE_PREBUILT_UI", "OPENSSL", "BUILD_TESTS"]
CPUS = len(os.sched_getaffinity(0))


class Peer:
    """llama.cpp. A build that is stopped goes on from there if `folder` is given again."""

    def __init__(self, bundle: Bundle, source: Path, folder: Path) -> None:
        self._bundle = bundle
        self._source = source
        self._folder = folder
        self.program = folder / "bin" / PROGRAM

    def build(self) -> Iterator[str]:
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DGGML_CCACHE=OFF"]
        options += [f"-DLLAMA_{part}=OFF" for part in UNWANTED]
        if self._bundle.device == "cuda":
            options += ["-DGGML_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=native"]
            options += [f"-DCMAKE_CUDA_COMPILER={find_tool('nvcc')}"]
        cmake = find_tool("cmake")
        self._bundle.run(cmake, "-S", self._source, "-B", self._folder, *options)
        self._bundle.run(cmake, "--build", self._folder, "--target", PROGRAM, "--parallel", CPUS)
        version = self._bundle.run(self.program, "--version", errors=True)
        yield from re.findall(r"^(?:version|built with).*", version, re.MULTILINE)

    def rates(
        self, model: Path, flags: list[object], prompt: str, answer: str
    ) -> tuple[float, float]:
        """Tokens a second in prefill and in decoding. It must give `answer`, a token a letter."""
        command = [self.program, "-m", model, "-no-cnv", "--fit", "off", "-ngl", 999, "-fa", "on"]
        command += ["-c", 1024, "--temp", 0, "--no-display-prompt", "-p", prompt, "-n", len(answer)]
        output = self._bundle.run(*command, *flags, errors=True)
        require(answer in output, "its text is wrong")
        times = dict(re.findall(r"(prompt eval| eval) time =\s*([\d.]+) ms", output))
        require(len(times) == 2, "it gave no timings")
        decode_rate = 1e3 * (len(answer) - 1) / float(times[" eval"]) if len(answer) > 1 else 0
        return 1e3 * len(prompt) / float(times["prompt eval"]), decode_rate


def flags_to_try(share: float, layers: int, expert_bytes: int) -> list[list[object]]:
    """The ways to keep that share of the experts' bytes on the GPU. Older builds lack some."""
    if share == 1:
        return [[]]
    by_layer: list[object] = ["--n-cpu-moe", round(layers * (1 - share))]
    cached: list[object] = ["--cpu-moe", "--moe-cache-mib", int(expert_bytes * share) >> 20]
    pinned: list[object] = ["--load-mode", "none", "-t", CPUS]
    return [by_layer, by_layer + pinned, cached, cached + pinned]
