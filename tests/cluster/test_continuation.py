"""Streams outlive the coordinator, and go on from the tokens that their clients have."""

import asyncio
import contextlib
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from amoeba import AmoebaError, GenerationParams, LLMClient

from tests.support.network import running
from tests.support.paths import AMOEBA
from tests.support.server import PATIENCE, amoeba, children, ready_workers, serve, wait_until
from tests.support.streams import EXACT, PROMPTS, bits, open_sequences
from tests.support.web import COMPLETIONS, receive, send
from tools.serving import make_request

LONG = {"max_new_tokens": 900, "ignore_eos": True}
# Stop strings that never come, but whose starts hold text back.
FUSSY = {"temperature": 1.5, "presence_penalty": 0.5, "stop_strings": ["e\0\0\0", " \0\0\0"]}


def continued(server, prompt, seed, tokens, **params):
    request = make_request([prompt], **params)
    request.prompts[0].continuation.seed = seed
    request.prompts[0].continuation.token_ids.extend(tokens)
    return list(server.call("GenerateStream", request))


@pytest.mark.parametrize(
    "params",
    [
        {**FUSSY, **EXACT, "max_new_tokens": 40},
        {"structured_outputs": {"regex": "[a-zé]{30}"}, "logits_digests": True},
    ],
    ids=["free", "constrained"],
)
def test_an_answer_goes_on_after_any_of_its_tokens(plain_server, params):
    [whole] = plain_server.generate(["Héllo"], **params)
    tokens, digests = bits([whole])
    rests = []
    for cut in range(len(tokens)):
        parts = continued(plain_server, "Héllo", whole.seed, tokens[:cut], **params)
        assert bits(parts) == (tokens[cut:], digests[cut:])
        assert parts[-1].usage.completion_tokens == len(tokens)
        rests.append("".join(part.text for part in parts))
    assert rests[0] == whole.text
    assert all(longer.endswith(shorter) for longer, shorter in itertools.pairwise(rests))


@pytest.mark.parametrize(
    ("tokens", "params", "message"),
    [
        ([1, 2, 3], {"max_new_tokens": 3}, "has the whole answer"),
        ([1, 2], {"stop_token_ids": [2]}, "has the whole answer"),
        (list(b"ab"), {"stop_strings": ["b"]}, "has the whole answer"),
        ([1] * 2000, {}, "has the whole answer"),
        ([-1], {}, "has the token -1"),
        (list(b"b"), {"structured_outputs": {"regex": "a+"}}, "does not fit the grammar"),
    ],
)
def test_a_continuation_that_cannot_be_is_refused(plain_server, tokens, params, message):
    with pytest.raises(grpc.RpcError, match=message) as failure:
        continued(plain_server, "Hi", 1, tokens, **params)
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_an_http_reply_names_the_seed_that_repeats_it(plain_server):
    body = {"prompt": "Hi", "max_tokens": 20, "ignore_eos": True}
    with contextlib.closing(send(plain_server.url, COMPLETIONS, body)) as connection:
        response = connection.getresponse()
        seed, text = int(response.headers["Amoeba-Seed"]), response.read().decode()
    _, again = receive(send(plain_server.url, COMPLETIONS, body | {"seed": seed}))
    assert again["choices"] == json.loads(text)["choices"]


def joined(parts):
    """By prompt: the seed, the tokens, the text and the prompt's scores."""
    results = {}
    for part in parts:
        seeds, tokens, text, scores = results.setdefault(part.prompt_index, ([], [], [], []))
        seeds += [part.seed] * (part.seed is not None)
        tokens += part.token_ids
        text += part.text
        scores += part.prompt_logprobs
    return results


def run_until(worker, condition):
    """Left to run, a tiny model could finish before the test had time to act."""
    while not condition():
        worker.resume()
        time.sleep(0.001)
        worker.suspend()


def kill_in_mid_stream(server, sequences, victim=None):
    """Kills the coordinator, or `victim`, once so many sequences have had a few steps together."""
    worker = children(server, "worker")[0]
    wait_until(lambda: open_sequences(server) == sequences)
    steps = server.status().steps
    run_until(worker, lambda: server.status().steps >= steps + 20)
    assert open_sequences(server) == sequences
    (victim or children(server, "coordinator")[0]).kill()
    if not victim:
        worker.resume()


@pytest.mark.parametrize(
    "layout",
    ["--workers=2", "--tensor-parallel-size=2", "--pipeline-parallel-size=2"],
)
def test_sixteen_streams_outlive_the_coordinator_and_no_expert_is_read_again(tiny_moe, layout):
    prompts = PROMPTS * 2

    def ask(prompt, seed=None):
        params = GenerationParams(**LONG, **FUSSY, seed=seed, prompt_logprobs=True)
        return joined(client.generate(prompt, params, stream=True))[0]

    def counted(field):
        time.sleep(0.5)  # For a heartbeat.
        return {worker.pid: getattr(worker.cache, field) for worker in ready_workers(server, 2)}

    with (
        serve(tiny_moe, layout, "--threads", 1, "--rebalance-steps", 0) as server,
        LLMClient(server.address, api_key="") as client,
        ThreadPoolExecutor(len(prompts)) as pool,
    ):
        client.generate(prompts, GenerationParams(max_new_tokens=20))
        before = counted("bytes_read")
        children(server, "worker")[0].suspend()
        results = [pool.submit(ask, prompt) for prompt in prompts]
        kill_in_mid_stream(server, len(prompts))
        results = [result.result() for result in results]
        assert counted("bytes_read") == before
        assert "the coordinator was killed by signal 9; restarting it" in server.log()
        assert results == list(pool.map(ask, prompts, [seed for [seed], *_ in results]))

        # A new cache could read just as many bytes, but it would not remember its hits.
        before = counted("hits")
        children(server, "coordinator")[0].kill()
        wait_until(lambda: server.log().count("restarting it") == 2)
        assert counted("hits") == before
        assert all(before.values())


def test_every_kind_of_call_outlives_it(tiny_moe, plain_server):
    params = GenerationParams(**LONG, seed=5)
    # The first ends early, so the others are numbered anew when they go on.
    batch = [[1] * 1020, "Hi", "Ho"]
    run = ["run", "--raw", "--prompt=Hi", "--seed=5", "--ignore-eos", "--max-tokens=900"]

    async def stream_async(client):
        return joined([part async for part in client.generate_async(batch, params, stream=True)])

    calls = [
        lambda client: client.generate("Hi", params).token_ids,
        lambda client: asyncio.run(client.generate_async("Hi", params)).token_ids,
        lambda client: [it.token_ids for _, it in client.generate_each([("Hi", params)])],
        lambda client: asyncio.run(stream_async(client)),
    ]
    with LLMClient(plain_server.address, api_key="") as calm:
        expected = [call(calm) for call in calls]
    with (
        serve(tiny_moe, "--threads", 1) as server,
        LLMClient(server.address, api_key="") as client,
        ThreadPoolExecutor(len(calls)) as pool,
    ):
        children(server, "worker")[0].suspend()
        results = [pool.submit(call, client) for call in calls]
        with running(AMOEBA, *run, "--server", server.address) as command:
            wait_until(lambda: open_sequences(server) == 7)
            run_until(children(server, "worker")[0], lambda: open_sequences(server) < 7)
            kill_in_mid_stream(server, 6)
            printed = command.communicate(timeout=PATIENCE)[0].decode()
        assert [result.result() for result in results] == expected
    assert printed == amoeba(*run, "--server", plain_server.address).stdout


def test_a_stream_goes_on_with_another_replica_or_gives_up(tiny_moe, plain_server):
    params = GenerationParams(**LONG, seed=5)
    with serve(tiny_moe, "--threads", 1) as doomed:
        both = f"ipv4:{doomed.address},{plain_server.address}"
        with (
            LLMClient(both, api_key="") as client,
            LLMClient(doomed.address, api_key="", resume_timeout=0.5) as lonely,
            ThreadPoolExecutor(2) as pool,
        ):
            children(doomed, "worker")[0].suspend()
            moved, lost = (
                pool.submit(lambda each=each: joined(each.generate("Hi", params, stream=True)))
                for each in (client, lonely)
            )
            kill_in_mid_stream(doomed, 2, doomed.process)
            assert moved.result() == joined(client.generate("Hi", params, stream=True))
            with pytest.raises(AmoebaError, match="UNAVAILABLE"):
                lost.result()
