"""How fast this machine's memory and disk are at the moment, in bytes a second."""

import json
import mmap
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.serving import ROOT

KERNEL_BENCHMARK = ROOT / "bazel-bin" / "kernels" / "cpu" / "kernel_benchmark"
READERS, READ_BYTES, DISK_BYTES = 8, 1 << 20, 1 << 30


def memory_bandwidth(threads: int) -> float:
    output = subprocess.check_output([KERNEL_BENCHMARK, "--limits", f"--threads={threads}"])
    return float(json.loads(output)["memory_bytes"])


def disk_bandwidth(path: Path) -> float:
    """Of direct reads from all over a file, with enough of them at once to fill a disk's queue."""
    offsets = range(0, path.stat().st_size, READ_BYTES)
    chosen = random.sample(offsets, min(len(offsets), DISK_BYTES // READ_BYTES))
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read(reader: int) -> int:
        with mmap.mmap(-1, READ_BYTES) as aligned:
            return sum(os.preadv(file, [aligned], offset) for offset in chosen[reader::READERS])

    try:
        with ThreadPoolExecutor(READERS) as pool:
            start = time.perf_counter()
            return sum(pool.map(read, range(READERS))) / (time.perf_counter() - start)
    finally:
        os.close(file)
