"""Runs llama.cpp and ik_llama.cpp from their folders of programs, on varied tokens."""

import abc
import dataclasses
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar

from tools.benchmark.workload import START_PROMPT, START_TOP_K, Start

# By name. A switch has an empty value.
Flags = Mapping[str, str]
# What starts the lines with the times of the prefill and of decoding.
PHASES = ("prompt eval", r":\s+eval")


@dataclasses.dataclass(frozen=True)
class Peer(abc.ABC):
    folder: Path
    threads: int
    label: str | None = None  # For a build that does not know its version.

    name: ClassVar[str]
    # The first continues a prompt, and `completion_flags` keep it to that.
    programs: ClassVar[tuple[str, ...]]
    completion_flags: ClassVar[tuple[str, ...]] = ()
    # The flags that are worth trying for "decode", "prefill", "long", "streams" and "start".
    # Those for "long" add to the best for "prefill". The last for "start" reads the least.
    candidates: ClassVar[Mapping[str, list[Flags]]]

    def __post_init__(self) -> None:
        for program in self.programs:
            if not (self.folder / program).is_file():
                raise ValueError(f"{self.folder} lacks {program}; build that part of {self.name}")

    @abc.abstractmethod
    def speeds(
        self, model: Path, flags: Flags, prompt_tokens: int, new_tokens: int, streams: int
    ) -> tuple[float, float]:
        """Tokens a second in prefill and then in decoding. A phase that is left out has 0."""

    def version(self) -> str:
        if self.label:
            return self.label
        output, _ = self._run(self.programs[0], "--version")
        return ", ".join(re.findall(r"^(?:version|built with).*", output, re.M))

    def start(self, model: Path, flags: Flags, prompt: str, later_tokens: int) -> Start:
        # The timings follow the last token at once, and come before memory is freed.
        output, seconds = self._complete(
            model, flags, prompt, later_tokens, "--no-warmup", until="eval time"
        )
        prefill, later = (
            self._figure(phase + r" time =\s*([\d.]+) ms", output) / 1000 for phase in PHASES
        )
        return Start(seconds - later, prefill, later)

    def speeds_on_text(
        self, model: Path, flags: Flags, prompt: str, new_tokens: int
    ) -> tuple[float, float]:
        """As `speeds`, for one stream."""
        # Only its benchmark wants a value for this switch.
        switches = {
            name: "" if name == "-rtr" else value for name, value in flags.items() if value != "0"
        }
        output, _ = self._complete(model, switches, prompt, new_tokens)
        prefill, decode = (phase + r" time =.*?([\d.]+) tokens per second" for phase in PHASES)
        return self._figure(prefill, output), self._figure(decode, output) if new_tokens else 0

    def greedy_text(self, model: Path) -> str:
        """How it continues `START_PROMPT`."""
        flags = ("-p", START_PROMPT, "-n", 24, "-c", 256, "--temp", 0, "--no-display-prompt")
        output, _ = self._run(
            self.programs[0],
            *self.completion_flags,
            *self._common(model, {}),
            *flags,
            log=subprocess.DEVNULL,
        )
        return output.rstrip()

    def _complete(
        self, model: Path, flags: Flags, prompt: str, later_tokens: int, *more: str, until: str = ""
    ) -> tuple[str, float]:
        context = round(len(prompt) / 2) + later_tokens + 256
        return self._run(
            self.programs[0],
            *self.completion_flags,
            *self._common(model, flags),
            *(
                "-c",
                context,
                "-p",
                prompt,
                "--no-escape",
                "-n",
                later_tokens + 1,
                "--no-display-prompt",
            ),
            *("--temp", 1, "--top-k", START_TOP_K, "--top-p", 1, "--min-p", 0),
            *("--seed", 1, "--ignore-eos", *more),
            until=until,
        )

    def _common(self, model: Path, flags: Flags) -> list[object]:
        return ["-m", model.resolve(), "-t", self.threads, *words(flags)]

    def _run(
        self, program: str, *arguments: object, until: str = "", log: int = subprocess.STDOUT
    ) -> tuple[str, float]:
        """All that it prints, and the seconds to the last line with `until`."""
        command = [str(part) for part in (self.folder / program, *arguments)]
        lines, seconds, began = [], 0.0, time.perf_counter()
        # ik_llama.cpp leaves logs where it runs.
        with (
            tempfile.TemporaryDirectory() as scratch,
            subprocess.Popen(
                command,
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                errors="replace",
            ) as process,
        ):
            for line in process.stdout or ():
                lines.append(line)
                if until in line:
                    seconds = time.perf_counter() - began
        if process.returncode != 0:
            raise RuntimeError(f"{' '.join(command)} failed:\n{''.join(lines[-10:])}")
        return "".join(lines), seconds

    def _figure(self, pattern: str, output: str) -> float:
        if match := re.search(pattern, output):
            return float(match[1])
        raise RuntimeError(f"{self.name} printed nothing like {pattern}:\n{output[-1000:]}")


class LlamaCpp(Peer):
    name = "llama.cpp"
    programs = ("llama-completion", "llama-batched-bench")
    completion_flags = ("-no-cnv", "--fit", "off")
    candidates: ClassVar[Mapping[str, list[Flags]]] = {
        "decode": [{"-fa": "on"}, {"-fa": "off"}],
        "prefill": [{"-fa": "on"}, {"-fa": "off"}],
        "long": [{}],
        "streams": [{"-fa": "on"}],
        "start": [{"--no-repack": ""}],
    }

    def speeds(
        self, model: Path, flags: Flags, prompt_tokens: int, new_tokens: int, streams: int
    ) -> tuple[float, float]:
        output, _ = self._run(
            "llama-batched-bench",
            *self._common(model, flags),
            *("-npp", prompt_tokens, "-ntg", new_tokens, "-npl", streams),
            *("-c", streams * (prompt_tokens + new_tokens + 32), "--output-format", "jsonl"),
        )
        decode = self._figure(r'"speed_tg": ([\d.]+)', output) if new_tokens else 0
        return self._figure(r'"speed_pp": ([\d.]+)', output), decode


class IkLlamaCpp(Peer):
    """Its flash attention, fused experts and latent attention are on by default.

    Its llama-batched-bench is of no use: it feeds one token to all streams, so that they all
    choose the same experts.
    """

    name = "ik_llama.cpp"
    programs = ("llama-cli", "llama-bench", "llama-batched")
    candidates: ClassVar[Mapping[str, list[Flags]]] = {
        "decode": [{"-rtr": "1"}, {"-rtr": "0"}],
        "prefill": [{"-rtr": "1"}, {"-rtr": "0"}],
        "long": [{}, {"-ub": "2048"}],
        "streams": [{"-rtr": ""}, {}],
        "start": [{}, {"--defer-experts": ""}],
    }

    def speeds(
        self, model: Path, flags: Flags, prompt_tokens: int, new_tokens: int, streams: int
    ) -> tuple[float, float]:
        common = self._common(model, flags)
        if streams > 1:
            # The streams sample from a prompt of up to five tokens, which -n includes.
            sizes = ["-p", "I", "-np", streams, "-n", new_tokens + 5]
            output, _ = self._run("llama-batched", *common, *sizes)
            return 0, self._figure(r"decoded \d+ tokens .* speed: ([\d.]+)", output)
        # Only the log has the prefill's time from a test that goes on to decode.
        sizes = ["-p", prompt_tokens, "-n", 0]
        if new_tokens:
            sizes = ["-p", 0, "-n", 0, "-gp", f"{prompt_tokens},{new_tokens}"]
        output, _ = self._run("llama-bench", *common, *sizes, "-r", 1, "-o", "json", "-v")
        seconds = self._figure(r"prompt eval time =\s*([\d.]+) ms", output) / 1000
        decode = self._figure(r'"avg_ts": ([\d.]+)', output) if new_tokens else 0
        return prompt_tokens / seconds if seconds else 0, decode


def words(flags: Flags) -> Iterable[str]:
    return (word for flag in flags.items() for word in flag if word)
