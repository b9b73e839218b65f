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
READERS, READ_BYTES, DISK_BYTES, MEMORY_BYTES = 8, 1 << 20, 1 << 30, 1 << 28


def memory_bandwidth(threads: int) -> float:
    output = subprocess.check_output([KERNEL_BENCHMARK, "--limits", f"--threads={threads}"])
    return float(json.loads(output)["memory_bytes"])


def disk_bandwidth(path: Path) -> float:
    """Of direct reads from all over a file, with enough of them at once to fill a disk's queue."""
    offsets = range(0, path.stat().st_size, READ_BYTES)
    chosen = random.sample(offsets, min(len(offsets), DISK_BYTES // READ_BYTES))
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)

    # Like a cache's slots: huge pages, which take few segments of a request, and too many bytes
    # for the processor's caches.
    memory = mmap.mmap(-1, MEMORY_BYTES, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory[:: mmap.PAGESIZE] = bytes(MEMORY_BYTES // mmap.PAGESIZE)

    def read(reader: int) -> int:
        total = 0
        for index in range(reader, len(chosen), READERS):
            start = index * READ_BYTES % MEMORY_BYTES
            to = memoryview(memory)[start : start + READ_BYTES]
            total += os.preadv(file, [to], chosen[index])
        return total

    try:
        with ThreadPoolExecutor(READERS) as pool:
            start = time.perf_counter()
            return sum(pool.map(read, range(READERS))) / (time.perf_counter() - start)
    finally:
        os.close(file)
