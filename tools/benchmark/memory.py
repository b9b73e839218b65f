"""Peak resident memory against a budget that is smaller than the model."""

from pathlib import Path

import psutil  # type: ignore[import-untyped]

from tools.benchmark.report import Report
from tools.benchmark.workload import Workload
from tools.serving import Server

MB = 1e6


def memory(
    model: Path, fraction: float, workers: int, prompt_tokens: int, new_tokens: int
) -> Report:
    size = model.stat().st_size
    budget = int(size * fraction)
    report = Report(
        {
            "model": f"{model.name}, {size / MB:.0f} MB",
            "budget": f"{budget / MB:.0f} MB",
            "workers": workers,
            "prompt tokens": prompt_tokens,
            "new tokens": new_tokens,
        }
    )
    flags = ["--host-memory", f"{budget}B", "--workers", workers]
    with Server(model, *flags, timeout=3600) as server:
        [usage] = Workload(model).run(server, prompt_tokens, new_tokens)
        statuses = server.status().workers
        worker_pids = {worker.pid for worker in statuses}
        children = {child.pid for child in psutil.Process(server.process.pid).children()}
        [coordinator_pid] = children - worker_pids
        peak = sum(map(peak_resident_bytes, worker_pids))
        report.add("workers' peak (MB)", peak / MB)
        report.add("workers' peak / budget", peak / budget)
        report.add("coordinator's peak (MB)", peak_resident_bytes(coordinator_pid) / MB)
    report.add("prefill (tok/s)", prompt_tokens / usage.seconds_to_first_token)
    report.add("decode (tok/s)", usage.decode_tokens_per_second)
    report.add("experts read (MB)", sum(worker.cache.bytes_read for worker in statuses) / MB)
    return report


def peak_resident_bytes(pid: int) -> int:
    """The kernel's high-water mark, which covers loading too."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
