"""What --prefix-dir saves after a restart."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.benchmark.model_file import drop_from_page_cache
from tools.benchmark.report import Report
from tools.benchmark.workload import manual_tokens
from tools.serving import Server


def restart(model: Path, prompt_tokens: int, rounds: int, flags: Sequence[str]) -> Report:
    """A long prompt's first token, cold and then from --prefix-dir on a new server."""
    prompt = manual_tokens(model, prompt_tokens)
    report = Report({"model": model.name, "prompt_tokens": prompt_tokens})
    for _ in range(rounds):
        answers = []
        with tempfile.TemporaryDirectory(dir=model.parent) as folder:
            for _ in range(2):
                with Server(model, "--prefix-dir", folder, *flags, timeout=3600) as server:
                    answers += server.generate(
                        [prompt], max_new_tokens=8, temperature=0, logits_digests=True
                    )
                pages = [file for file in Path(folder).rglob("*") if file.is_file()]
                for file in pages:
                    drop_from_page_cache(file)
            report.add("on disk (MiB)", sum(file.stat().st_size for file in pages) / 2**20)
        cold, saved = answers
        if cold.logits_digests != saved.logits_digests:
            raise RuntimeError("the saved prefix changed the logits")
        report.add("cold (s)", cold.usage.seconds_to_first_token)
        report.add(
            "cold / saved", cold.usage.seconds_to_first_token / saved.usage.seconds_to_first_token
        )
    return report
