"""Every family keeps its bits under batching, offloading, sharding and the loss of a worker."""

import psutil
import pytest

from tests.checkpoints import ALL_FAMILIES, make_tiny
from tests.support.server import ready_workers, serve
from tests.support.streams import OpenStreams

NEW_TOKENS = 80
ALONE = ["--workers", 1, "--threads", 1, "--max-batch-size", 1]
CROWDED = ["--workers", 2, "--threads", 1, "--expert-slots", 1]


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_same_bits_before_and_after_a_worker_is_killed(family, tmp_path):
    model = make_tiny(family, tmp_path)
    with serve(model, *ALONE) as server:
        solo = OpenStreams(server, NEW_TOKENS).finish()
    with serve(model, *CROWDED, "--max-batch-tokens", 100) as server:
        assert OpenStreams(server, NEW_TOKENS).finish() == solo

        victim = psutil.Process(ready_workers(server, 2)[0].pid)
        epoch = server.status().epoch
        streams = OpenStreams(server, NEW_TOKENS, frozen=victim)
        assert all(worker.sequences > 0 for worker in server.status().workers)
        victim.kill()
        assert streams.finish() == solo
        assert server.status().epoch > epoch
