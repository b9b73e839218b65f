"""Serves MODEL under mixed requests, disconnects and killed workers.

It fails on a failed request, a probe whose answer changes, or growing memory or descriptors.
Other flags go to `amoeba serve`. The model needs a chat template.
"""

import argparse
import sys

from tools.serving import Server
from tools.soak.soak import PATIENCE, Soak
from tools.soak.verdict import describe, faults, growth


def main() -> int:
    parser = argparse.ArgumentParser("tools/soak/run.sh", description=__doc__, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--kill-seconds", type=float, default=60, help="between kills")
    parser.add_argument("--clients", type=int, default=6)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--expert-slots", type=int, default=2)
    # Few enough to fill soon, since memory becomes resident only as it is used.
    parser.add_argument("--kv-pages", type=int, default=16)
    options, flags = parser.parse_known_args()
    if options.workers < 2 or min(options.minutes, options.kill_seconds, options.clients) <= 0:
        parser.error("it needs two workers or more, and times and clients above zero")
    flags += [f"--workers={options.workers}", f"--expert-slots={options.expert_slots}"]
    flags += [f"--kv-pages={options.kv_pages}"]

    with Server(options.model, *flags, timeout=PATIENCE) as server:
        record = Soak(server).run(options.minutes * 60, options.kill_seconds, options.clients)
        if status := server.stop():
            record.failures.append(f"the server exited with status {status}")
        problems = faults(record) + growth(record)
        if problems:
            print(server.log(), file=sys.stderr)
    print(describe(record))
    print("\n".join(f"FAILED: {problem}" for problem in problems) or "PASSED")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
