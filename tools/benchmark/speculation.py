"""What speculative decoding gains and loses. It needs a real chat model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.benchmark.report import Report
from tools.serving import ROOT, Server

TOPICS = ("a lighthouse", "a harvest", "a night train", "a chess game", "a flood", "an old map")


@dataclasses.dataclass(frozen=True)
class Task:
    prompt: str  # With a place for a topic, if it should differ between runs and streams.
    temperature: float = 0
    streams: int = 1


def _tasks() -> dict[str, Task]:
    licence = " ".join((ROOT / "LICENSE").read_text().split())
    passage = licence[licence.index("Subject to the terms") :][:900]
    code = (ROOT / "coordinator" / "generation" / "stop_matcher.cc").read_text()
    story = "Write a long story about TOPIC."
    return {
        "quote": Task(f"Repeat this text word for word.\n\n{passage}"),
        "edit": Task(f"Rename held_ to pending_, and print the whole file.\n\n```cpp\n{code}```"),
        "story": Task(story),
        "sampled-story": Task(story, temperature=0.8),
        "stories": Task(story, temperature=0.8, streams=16),
    }


TASKS = tuple(_tasks())


def _run(server: Server, task: Task, turn: int, new_tokens: int) -> tuple[list[Any], float, int]:
    """The generations, their decoding speed in all, and the steps that they took."""
    topics = (TOPICS[(turn + i) % len(TOPICS)] for i in range(task.streams))
    chats = [[{"role": "user", "content": task.prompt.replace("TOPIC", t)}] for t in topics]
    steps = server.status().steps
    answers = server.generate(
        chats, max_new_tokens=new_tokens, temperature=task.temperature, seed=turn
    )
    speed = sum(answer.usage.decode_tokens_per_second for answer in answers)
    return answers, speed, server.status().steps - steps


def speculation(
    model: Path,
    tasks: Sequence[str],
    flags: Sequence[str],
    drafter: Sequence[str],
    rounds: int,
    new_tokens: int,
) -> Report:
    """Decoding with and without speculation, by two servers that take turns."""
    report = Report(
        {
            "model": model.name,
            "Amoeba's flags": " ".join([*flags, *drafter]),
            "new tokens": new_tokens,
        }
    )
    common = ["--workers", 1, *flags]
    with Server(model, *common, *drafter) as on, Server(model, *common, "--no-speculation") as off:
        for server in (on, off):
            _run(server, _tasks()["quote"], 0, new_tokens=2)  # Loads the experts.
        for name in tasks:
            for turn in range(rounds):
                order = (on, off) if turn % 2 else (off, on)
                runs = {side: _run(side, _tasks()[name], turn, new_tokens) for side in order}
                (guessed, fast, few), (plain, slow, many) = runs[on], runs[off]
                if [a.token_ids for a in guessed] != [a.token_ids for a in plain]:
                    raise RuntimeError(f"speculation changed the tokens of the task {name}")
                report.add(f"{name}, without (tok/s)", slow)
                report.add(f"{name}, with / without", fast / slow)
                report.add(f"{name}, steps without / with", many / few)
    return report
