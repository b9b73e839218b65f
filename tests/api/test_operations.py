"""Metrics, the queue, draining, and clients that leave or get stuck."""

import contextlib
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import PATIENCE, children, serve, wait_until
from tests.support.streams import GREEDY, SEEDED, open_sequences
from tests.support.web import COMPLETIONS, call, connect, metric, openai_client, post, receive, send
from tools.flood import unread_grpc_streams
from tools.serving import Connection

ALIVE = (200, {"status": "alive"})
ENDLESS = {"max_tokens": 1000, "ignore_eos": True}


@contextlib.contextmanager
def freezable(model, *flags):
    """A server and its one worker, which a test may suspend to hold every request where it is."""
    flags = ["--workers", 1, "--threads", 1, "--heartbeat-timeout", 300, *flags]
    with serve(model, *flags, "--stall-timeout", 300) as server:
        yield server, children(server, "worker")[0]


def tokens_of(reply):
    chunks = reply if isinstance(reply, list) else [reply]
    return [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]


def test_metrics_count_every_front_and_agree_with_the_status(tiny_moe):
    with serve(tiny_moe, "--workers", 2, "--threads", 1, "--expert-slots", 2) as server:
        server.generate([[1, 2, 3]], max_new_tokens=5, ignore_eos=True)
        for stream in (False, True):
            post(
                server,
                COMPLETIONS,
                prompt=[1, 2],
                n=2,
                max_tokens=4,
                ignore_eos=True,
                stream=stream,
            )
        call(server.url, COMPLETIONS, {"prompt": ""})

        def requests(**labels):
            return metric(server, "amoeba_requests_total", **labels)

        assert requests(route="/amoeba.v1.Inference/Generate", code="OK") == 1
        assert requests(route=COMPLETIONS, code="OK") == 2
        assert (requests(code="INVALID_ARGUMENT"), requests()) == (1, 4)
        expected = {
            "prompt_tokens_total": 11,
            "generated_tokens_total": 21,
            "time_to_first_token_seconds_count": 5,
            "time_between_tokens_seconds_count": 16,
            "sequence_duration_seconds_count": 5,
            "open_requests": 0,
            "worker_ready": 2,
        }
        assert {name: metric(server, f"amoeba_{name}") for name in expected} == expected

        def agrees(worker):
            cache = worker.cache
            labels = {"worker": f"{worker.host}:{worker.pid}"}
            figures = {"hits": cache.hits, "misses": cache.misses, "loaded_bytes": cache.bytes_read}
            figures["stall_seconds"] = pytest.approx(cache.stall_seconds)
            assert metric(server, "amoeba_kv_pages", **labels) == worker.kv_pages
            return cache.misses > 0 and all(
                metric(server, f"amoeba_cache_{name}_total", tier="host", **labels) == value
                for name, value in figures.items()
            )

        # The figures come with heartbeats.
        wait_until(lambda: all(map(agrees, server.status().workers)))


def test_a_full_queue_refuses_on_both_fronts_and_a_deadline_makes_room(tiny_moe):
    with freezable(tiny_moe, "--max-open-prompts", 3, "--max-batch-size", 1) as (server, worker):
        worker.suspend()
        waiting = send(server.url, COMPLETIONS, {"prompt": ["a", "b"]})
        wait_until(lambda: open_sequences(server) == 2)
        assert metric(server, "amoeba_queued_sequences") == 1
        response = send(server.url, COMPLETIONS, {"prompt": "a", "n": 2}).getresponse()
        assert (response.status, response.headers["Retry-After"]) == (429, "1")
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            server.generate(["a", "b"])
        assert call(server.url, COMPLETIONS, {"prompt": "a", "n": 4})[0] == 400

        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            Connection(server.address, timeout=2).generate(["a"])
        wait_until(lambda: metric(server, "amoeba_requests_total", code="CANCELLED") == 1)
        assert open_sequences(server) == 2
        worker.resume()
        assert receive(waiting)[0] == 200


def test_clients_that_leave_while_queued_in_prefill_or_in_decode_free_everything(tiny_moe):
    flags = ["--max-batch-size", 8, "--max-batch-tokens", 16]
    with freezable(tiny_moe, *flags) as (server, worker):

        def briefly():
            worker.resume()
            worker.suspend()

        # Nothing ends or is written while the worker stands still, so only leaving can free them.
        worker.suspend()
        for turn in range(1, 6):
            prompts = [[1]] * 4 + [[16 * turn + i] * 900 for i in range(16)]
            clients = []
            for i, prompt in enumerate(prompts):
                ask = {"prompt": prompt, "stream": i % 2 == 1, **ENDLESS}
                clients.append(send(server.url, COMPLETIONS, ask))
                wait_until(lambda i=i: open_sequences(server) == i + 1)
            goal = metric(server, "amoeba_generated_tokens_total") + 8
            while metric(server, "amoeba_generated_tokens_total") < goal:
                briefly()
            assert (open_sequences(server), server.status().queued_sequences) == (20, 12)
            for client in clients:
                client.close()
            left = 20 * turn
            wait_until(
                lambda n=left: metric(server, "amoeba_requests_total", code="CANCELLED") == n
            )
            assert open_sequences(server) == 0
        worker.resume()

        def held():
            [status] = server.status().workers
            return status.kv_pages_used + status.cache.leased

        wait_until(lambda: held() == 0)


def stop_reading(server):
    """A stream of far more than the sockets' buffers hold, of which nothing is read."""
    connection = connect(server.url)
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    # The server's buffer is sized in packets.
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
    connection.sock.connect((connection.host, connection.port))
    ask = '{"messages": [{"role": "user", "content": "a"}], "stream": true, "ignore_eos": true, '
    ask += '"logprobs": true, "top_logprobs": 20, "max_tokens": 200}'
    connection.request("POST", "/v1/chat/completions", ask)
    return connection


def test_of_64_clients_those_that_stay_get_their_solo_results(tiny_moe, plain_server):
    def request(i):
        ask = {"prompt": [i] * (1 + 3 * i), "max_tokens": 48, "ignore_eos": True}
        return {**ask, **(GREEDY, SEEDED)[i % 2], "stream": i % 4 < 2, "return_token_ids": True}

    with freezable(tiny_moe) as (server, worker), contextlib.ExitStack() as stack:
        done = threading.Event()

        def probe():
            while not done.wait(0.02):
                assert call(server.url, "/health") == ALIVE

        def behave(i):
            if i % 6 == 0:
                return stack.callback(stop_reading(server).close)
            if i % 6 == 3:
                connection = send(
                    server.url, COMPLETIONS, {**request(i), **ENDLESS, "stream": True}
                )
                response = connection.getresponse()
                response.readline()
                return response.close(), connection.close()
            return tokens_of(post(server, COMPLETIONS, **request(i)))

        pool = stack.enter_context(ThreadPoolExecutor(65))
        stack.callback(done.set)
        worker.suspend()
        probing = pool.submit(probe)
        results = pool.map(behave, range(64))
        wait_until(lambda: metric(server, "amoeba_open_requests") == 64)
        worker.resume()
        for i, result in enumerate(results):
            if i % 3:
                assert result == tokens_of(post(plain_server, COMPLETIONS, **request(i)))
        # Those that stopped reading now have all their tokens made, and hold up nothing.
        wait_until(lambda: open_sequences(server) == 0)
        wait_until(lambda: metric(server, "amoeba_open_requests") == 11)
        done.set()
        probing.result()


def test_streams_that_nobody_reads_lose_their_place_on_both_fronts(tiny_moe):
    with serve(tiny_moe, "--workers", 1, "--unread-timeout", 1) as server:
        with unread_grpc_streams(server.address, 1), contextlib.closing(stop_reading(server)):
            for code in ("RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"):
                wait_until(lambda c=code: metric(server, "amoeba_requests_total", code=c) == 1)
            wait_until(lambda: metric(server, "amoeba_open_requests") == 0)
            assert open_sequences(server) == 0
        # The launcher relays the line a little after the count has changed.
        wait_until(
            lambda: "GenerateStream with RESOURCE_EXHAUSTED: client_too_slow" in server.log()
        )


def test_a_waiting_stream_gets_its_headers_and_then_comments(tiny_moe):
    with freezable(tiny_moe) as (server, worker):
        worker.suspend()
        ask = {"prompt": "a", "stream": True}
        response = send(server.url, COMPLETIONS, ask, timeout=20).getresponse()
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
        chunks = openai_client(server).completions.create(model=str(tiny_moe), **ask)
        assert [response.readline() for _ in range(4)] == [b": keep-alive\n", b"\n"] * 2
        worker.resume()
        assert response.read().endswith(b"data: [DONE]\n\n")
        assert list(chunks)[-1].choices[0].finish_reason


def test_health_answers_while_every_other_connection_is_busy_or_stuck(tiny_moe):
    with freezable(tiny_moe) as (server, worker), contextlib.ExitStack() as stack:
        worker.suspend()
        for _ in range(300):
            stack.callback(send(server.url, COMPLETIONS, {"prompt": "a"}).close)
            stuck = stack.enter_context(contextlib.closing(connect(server.url)))
            stuck.send(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        wait_until(lambda: open_sequences(server) == 300)
        assert call(server.url, "/health") == ALIVE
        assert call(server.url, "/ready")[0] == 200
        worker.resume()


def test_sigterm_lets_open_requests_finish(tiny_moe, plain_server):
    ask = {"prompt": "a", "max_tokens": 100, "ignore_eos": True, "return_token_ids": True, **GREEDY}
    with freezable(tiny_moe) as (server, worker):
        worker.suspend()
        clients = [send(server.url, COMPLETIONS, {**ask, "stream": x}) for x in (False, True)]
        wait_until(lambda: open_sequences(server) == 2)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: call(server.url, "/ready") == (503, {"status": "draining"}))
        assert call(server.url, "/health") == ALIVE
        assert call(server.url, COMPLETIONS, ask)[0] == 503
        worker.resume()
        expected = tokens_of(post(plain_server, COMPLETIONS, **ask))
        assert [tokens_of(receive(client)[1]) for client in clients] == [expected] * 2
        assert server.process.wait(PATIENCE) == 0


def test_after_the_drain_timeout_requests_fail_and_no_client_holds_the_exit(tiny_moe):
    with freezable(tiny_moe, "--drain-timeout", 0) as (server, worker):
        stuck = stop_reading(server)
        wait_until(lambda: server.status().steps > 0 and open_sequences(server) == 0)
        worker.suspend()
        whole, stream = (
            send(server.url, COMPLETIONS, {"prompt": "a", "stream": x}) for x in (False, True)
        )
        wait_until(lambda: open_sequences(server) == 2)
        server.process.send_signal(signal.SIGTERM)
        assert receive(whole)[0] == 503
        with pytest.raises(openai.OpenAIError, match="shut down"):
            receive(stream)
        assert server.process.wait(30) == 0
        stuck.close()


def test_a_router_gets_the_load_without_a_key_and_nothing_else(tiny_moe):
    flags = ["--tensor-parallel-size", 2, "--threads", 1, "--max-batch-size", 1, "--kv-pages", 40]
    with serve(tiny_moe, *flags, "--router-metrics", api_key="sesame") as server:
        children(server, "worker")[0].suspend()
        stream = server.stream([[1] * 100] * 3, max_new_tokens=1)
        wait_until(lambda: server.status().running_sequences)
        _, text = call(server.url, "/metrics")
        children(server, "worker")[0].resume()
        assert len(list(stream)) == 3
        assert metric(server, "amoeba_ready", key="sesame") == 1
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    assert {sample.name: (sample.value, sample.labels) for sample in samples} == {
        "vllm:num_requests_waiting": (2, {}),
        "vllm:num_requests_running": (1, {}),
        "vllm:kv_cache_usage_perc": (0.1, {}),
        "vllm:cache_config_info": (1, {"block_size": "32", "num_gpu_blocks": "40"}),
    }
