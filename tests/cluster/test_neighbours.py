"""One request neither stalls nor fails another, and work that they share is done once."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import safetensors.torch

from tests.checkpoints import make_tiny
from tests.support.server import children, serve, wait_until
from tests.support.streams import EXACT, GREEDY, bits, open_sequences
from tests.support.web import COMPLETIONS, metric, post

DAMAGED = 200


@pytest.fixture(scope="module")
def damaged(tiny_moe, tmp_path_factory):
    """A server whose model has NaNs for the embedding of one token."""
    model = shutil.copytree(tiny_moe, tmp_path_factory.mktemp("damaged") / "model")
    weights = safetensors.torch.load((model / "model.safetensors").read_bytes())
    weights["model.embed_tokens.weight"][DAMAGED] = float("nan")
    safetensors.torch.save_file(weights, model / "model.safetensors", {"format": "pt"})
    with serve(model, "--workers", 1, "--max-batch-tokens", 64) as server:
        yield server


@pytest.mark.parametrize("place", [0, 1, 32, 70, 99])
def test_a_nan_anywhere_in_a_prompt_is_an_error_and_spoils_no_prefix(damaged, plain_server, place):
    prompt = list(range(place, place + 100))
    with pytest.raises(grpc.RpcError, match="not finite"):
        damaged.generate([[*prompt[:place], DAMAGED, *prompt[place + 1 :]]], max_new_tokens=1)
    ask = {"prompts": [prompt], "max_new_tokens": 1, **GREEDY, **EXACT}
    assert bits(damaged.generate(**ask)) == bits(plain_server.generate(**ask))


def test_a_request_whose_logits_are_not_finite_fails_alone_and_at_once(damaged, plain_server):
    ask = {"max_new_tokens": 300, "logit_bias": {DAMAGED: -100}, **GREEDY, **EXACT}
    epoch = damaged.status().epoch
    with ThreadPoolExecutor() as pool:
        neighbour = pool.submit(damaged.generate, ["Hello"], **ask)
        with pytest.raises(grpc.RpcError, match="not finite"):
            damaged.generate([[1, DAMAGED]], max_new_tokens=5)
        assert bits(neighbour.result()) == bits(plain_server.generate(["Hello"], **ask))
    assert damaged.status().epoch == epoch


@pytest.mark.parametrize(
    ("first", "fields"),
    [(0, {"n": 8}), (1, {"prompt": [[1] * 100 + [end] for end in range(4)]})],
    ids=["choices", "prompts"],
)
def test_a_cold_prefix_is_computed_once(tiny_moe, first, fields):
    with serve(tiny_moe, "--workers", 1) as server:
        body = {"prompt": [first] * 101, "max_tokens": 2, **fields}
        others = len(post(server, COMPLETIONS, **body)["choices"]) - 1
        assert metric(server, "amoeba_reused_tokens_total") == 96 * others


def test_a_short_request_does_not_wait_for_the_step_of_a_long_prompt(tmp_path):
    model = make_tiny("mixtral", tmp_path, max_position_embeddings=8192)
    flags = ["--workers", 1, "--max-batch-tokens", 8192, "--heartbeat-timeout", 600]
    with serve(model, *flags) as server, ThreadPoolExecutor() as pool:
        [worker] = children(server, "worker")
        epoch = server.status().epoch
        worker.suspend()  # So that the step lasts as long as the test likes.
        try:
            long = pool.submit(server.generate, [[7] * 8000], max_new_tokens=1)
            wait_until(lambda: server.status().running_sequences == 1)
            short = server.stream(["Hi"], max_new_tokens=2, **EXACT)
            wait_until(lambda: open_sequences(server) == 2)
            time.sleep(1.5)
        finally:
            worker.resume()
        assert len(bits(short)[0]) == 2
        assert long.result()[0].usage.prompt_tokens == 8000
        assert server.status().epoch > epoch, "the long step was not interrupted"
