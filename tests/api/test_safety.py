"""API keys, web pages, TLS, the log and the limits on what a request may cost."""

import gzip
import json
import socket
import ssl
import subprocess

import grpc
import openai
import pytest

from tests.support.paths import PROGRAMS
from tests.support.server import amoeba, children, ready_workers, serve, wait_until
from tests.support.streams import GREEDY, open_sequences
from tests.support.web import CHAT, COMPLETIONS, call, connect, metric, openai_client, receive, send
from tools.serving import Connection

HI = [{"role": "user", "content": "Hi"}]
GUARDED = {
    COMPLETIONS: {"prompt": "a"},
    CHAT: {"messages": HI, "max_tokens": 1},
    "/generate": {"prompts": ["a"], "generation_params": {"max_new_tokens": 1}},
    "/tokenize": {"prompt": "a"},
    "/v1/models": None,
    "/metrics": None,
}


def grpcurl(*arguments):
    return subprocess.run([PROGRAMS / "grpcurl", *arguments], capture_output=True, text=True)


def test_a_key_from_a_file_guards_all_but_the_probes(tiny_moe, tmp_path):
    key_file = tmp_path / "key.txt"
    key_file.write_bytes(b"\xef\xbb\xbfsesame\r\n\r\n")
    with serve(tiny_moe, "--api-key-file", key_file) as server:
        for path, body in GUARDED.items():
            assert call(server.url, path, body, key="sesame")[0] == 200
        for key in (None, "", "sesam", "sesame2"):
            for path, body in {**GUARDED, "/v1/models/x": None, "/elsewhere": None}.items():
                status, reply = call(server.url, path, body, key=key)
                assert (status, reply["error"]["code"]) == (401, "invalid_api_key")
            assert [call(server.url, p, key=key)[0] for p in ("/health", "/ready")] == [200, 200]
        with pytest.raises(openai.AuthenticationError):
            openai_client(server, "barley").models.list()

        # test_api.py has the other RPCs.
        assert "Unauthenticated" in grpcurl("-plaintext", server.address, "list").stderr
        listed = grpcurl("-plaintext", "-H", "authorization: Bearer sesame", server.address, "list")
        assert "amoeba.v1.Inference" in listed.stdout
        assert amoeba("status", "--server", server.address).returncode == 1
        assert amoeba("status", "--server", server.address, "--api-key-file", key_file).stdout


@pytest.mark.parametrize("source", ["file", "flags"])
def test_each_of_several_keys_is_admitted(tiny_moe, tmp_path, source):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbf# ours\r\none\r\n\r\n  two,2 \r\nthree")
    keys = ["one", "two,2", "three"]
    flags = [f"--api-key={key}" for key in keys]
    if source == "file":
        flags = ["--api-key=four", "--api-key-file", tmp_path / "keys"]
    with serve(tiny_moe, "--workers", 1, *flags) as server:
        for key in keys:
            assert call(server.url, COMPLETIONS, {"prompt": "a"}, key=key)[0] == 200
            assert Connection(server.address, key).generate(["a"], max_new_tokens=1)
        # Each key has prefixes of its own, the same on both fronts.
        prompt = list(range(40))
        for key in keys:
            reply = call(server.url, COMPLETIONS, {"prompt": prompt, "max_tokens": 1}, key=key)[1]
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
            [again] = Connection(server.address, key).generate([prompt], max_new_tokens=1)
            assert again.usage.cached_tokens == 32
        for key in ("", "# ours", "two", "four"):
            assert call(server.url, COMPLETIONS, {"prompt": "a"}, key=key)[0] == 401
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                Connection(server.address, key).generate(["a"])
        # The key shows that a request with a proxy's name is no stray page's.
        proxied = {"headers": {"Host": "llm.example"}}
        assert call(server.url, "/v1/models", key="one", **proxied)[0] == 200


def test_a_default_server_refuses_other_pages_and_other_hosts(plain_server):
    own = plain_server.url.removeprefix("http://")
    port = own.rpartition(":")[2]

    def outcome(path=COMPLETIONS, method=None, **headers):
        headers["Content-Type"] = "text/plain"
        status, reply = call(plain_server.url, path, GUARDED[path], headers=headers, method=method)
        return reply["error"]["code"] if status == 403 else status

    for origin in ("https://other.example", "null", "http://127.0.0.1:1", f"http://{own}.example"):
        assert {outcome(path, Origin=origin) for path in GUARDED} == {"origin_not_allowed"}
        assert outcome(method="OPTIONS", Origin=origin) == "origin_not_allowed"
    for host in (f"other.example:{port}", "127.0.0.1.example", "localhost.example", "192.0.2.1"):
        assert {outcome(path, Host=host) for path in GUARDED} == {"host_not_allowed"}
        # No stranger can point an address at this machine, so its page passes for the server's own.
        refusal = "host_not_allowed" if host == "192.0.2.1" else "origin_not_allowed"
        assert outcome(Host=host, Origin=f"http://{host}") == refusal
        assert call(plain_server.url, "/health", headers={"Host": host})[0] == 200
    for host in (own, f"LocalHost:{port}", f"[::1]:{port}", "app.localhost"):
        assert outcome(Host=host) == outcome(Host=host, Origin=f"http://{host}") == 200


def test_named_pages_get_cors_headers_and_the_model_has_its_given_name(tiny_moe):
    flags = ["--allowed-origin", "https://App.example:443/", "--allowed-host", "llm.example"]
    with serve(tiny_moe, *flags, "--served-model-name", "tiny one", api_key="sesame") as server:
        page = {"Origin": "https://app.example", "Host": "llm.example"}
        asked = page | {"Access-Control-Request-Headers": "authorization,x-stainless-os"}
        preflight = send(server.url, CHAT, headers=asked, method="OPTIONS").getresponse()
        assert preflight.status == 204
        assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
        ask = {"prompt": "a", "model": "tiny one"}
        for key, stream, status in [("sesame", False, 200), ("sesame", True, 200), ("", True, 401)]:
            sent = send(server.url, COMPLETIONS, ask | {"stream": stream}, key, page)
            response = sent.getresponse()
            assert response.status == status
            assert response.headers["Access-Control-Allow-Origin"] == "https://app.example"
        other = send(server.url, COMPLETIONS, ask, "sesame", {"Origin": "http://app.example"})
        response = other.getresponse()
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (403, None)

        assert [model.id for model in openai_client(server, "sesame").models.list()] == ["tiny one"]
        assert server.status().model == "tiny one"
    ports = ["--grpc-port=0", "--http-port=0"]
    refused = amoeba("serve", tiny_moe, *ports, "--allowed-origin", "app.example")
    assert '"app.example" is not an origin' in refused.stderr


@pytest.mark.parametrize(
    ("text", "cause"), [(" \n# none\n", "holds no key"), ("a\nb\tc\n", "key 2 in")]
)
def test_a_key_file_without_good_keys_is_refused(tmp_path, text, cause):
    (tmp_path / "key").write_text(text)
    result = amoeba("serve", "model", "--api-key-file", tmp_path / "key")
    assert result.returncode == 2
    assert cause in result.stderr


def test_tls_serves_every_client_and_joiners(tiny_moe, plain_server, certificate):
    ca = certificate[0]
    [expected] = plain_server.generate(["a"], max_new_tokens=8, **GREEDY)
    with (
        serve(tiny_moe, "--workers", 1, tls=certificate, api_key="sesame") as server,
        serve(
            tiny_moe, "--workers", 1, "--join", server.address, tls=certificate, api_key="sesame"
        ),
    ):
        ready_workers(server, 2)
        assert server.generate(["a"], max_new_tokens=8, **GREEDY)[0].text == expected.text
        chunks = openai_client(server, "sesame", ca).completions.create(
            model=str(tiny_moe), prompt="a", max_tokens=8, stream=True, **GREEDY
        )
        assert "".join(chunk.choices[0].text for chunk in chunks) == expected.text
        ask = ["--server", server.address, "--api-key", "sesame"]
        run = ["run", *ask, "--raw", "--prompt", "a", "--max-new-tokens", 8]
        assert amoeba(*run, "--tls-ca", ca).stdout == expected.text + "\n"
        assert "ready" in amoeba("status", *ask, "--tls-ca", ca).stdout

        assert amoeba("status", *ask).returncode == 1
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            Connection(server.address, "sesame").status()
        with pytest.raises(ssl.SSLCertVerificationError):
            call(server.url, "/health")
        with pytest.raises(ConnectionError):
            call(server.url.replace("https", "http"), "/health")


def test_a_tls_client_that_says_goodbye_is_noticed(tiny_moe, certificate):
    with serve(tiny_moe, "--workers", 1, "--heartbeat-timeout", 60, tls=certificate) as server:
        children(server, "worker")[0].suspend()
        connection = send(server.url, COMPLETIONS, {"prompt": "a"}, ca=certificate[0])
        wait_until(lambda: open_sequences(server) == 1)
        connection.sock.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            connection.sock.unwrap()
        connection.close()
        wait_until(
            lambda: metric(server, "amoeba_requests_total", ca=certificate[0], code="CANCELLED")
        )
        assert open_sequences(server) == 0


def test_tls_files_that_do_not_fit_are_named(tiny_moe, certificate, tmp_path):
    def failure(cert, key):
        ports = ["--grpc-port=0", "--http-port=0"]
        result = amoeba("serve", tiny_moe, *ports, "--tls-cert", cert, "--tls-key", key)
        assert result.returncode == 1
        return result.stderr

    def new_key(name, *flags):
        make = [PROGRAMS / "openssl", "genpkey", "-algorithm", "ed25519", "-out", tmp_path / name]
        subprocess.run([*make, *flags], check=True)
        return tmp_path / name

    cert, key = certificate
    assert "key.pem holds no certificate" in failure(key, cert)
    assert "other is not the key" in failure(cert, new_key("other"))
    assert "passphrase" in failure(cert, new_key("locked", "-aes256", "-pass", "pass:word"))


def chunked(size):
    return (b" " * 65536 for _ in range(size // 65536 + 1))


# Each is the path, what makes the body, the status and a part of the message.
PAST_A_LIMIT = [
    (COMPLETIONS, lambda: {"prompt": "a" * (4 << 20)}, 413, "4194304"),
    (COMPLETIONS, lambda: b" " * (50 << 20), 413, "4194304"),
    (COMPLETIONS, lambda: chunked(4 << 20), 413, "4194304"),
    (COMPLETIONS, lambda: b'{"prompt":' + b"[" * 100_000, 400, "128 levels"),
    (COMPLETIONS, lambda: {"prompt": [[]] * 600_000}, 400, "524288 values"),
    (COMPLETIONS, lambda: dict.fromkeys(map(str, range(300_000)), 0), 400, "1024 keys"),
    (COMPLETIONS, lambda: {"prompt": [[]] * 260_000}, 400, "limit is 1024"),
    (COMPLETIONS, lambda: {"prompt": ["a"] * 9, "n": 128}, 400, "1024 choices"),
    (COMPLETIONS, lambda: {"prompt": [1] * 500_000}, 400, "500000 tokens"),
    (COMPLETIONS, lambda: {"prompt": "x" * (1 << 20)}, 400, "limit is 1024 tokens"),
    ("/tokenize", lambda: {"prompt": "x" * (3 << 20)}, 400, "1048576 bytes"),
    (COMPLETIONS, lambda: {"prompt": "a", "stop": ["a"] * 33}, 400, "limit is 32"),
    (COMPLETIONS, lambda: {"prompt": "a", "stop": "a" * (3 << 20)}, 400, "256"),
    (CHAT, lambda: {"messages": HI * 10_001}, 400, "limit is 10000"),
    (CHAT, lambda: {"messages": HI, "chat_template_kwargs": {"turns": 99_999}}, 400, "500ms"),
]
BUSY_TEMPLATE = (
    "{% for a in range(turns or 0) %}{% for b in range(turns) %}{% endfor %}{% endfor %}."
)


def test_input_past_a_limit_is_refused_cheaply_and_leaves_no_memory(tiny_moe, tmp_path):
    (tmp_path / "busy.jinja").write_text(BUSY_TEMPLATE)
    with serve(tiny_moe, "--workers", 1, "--chat-template", tmp_path / "busy.jinja") as server:
        [coordinator] = children(server, "coordinator")
        assert call(server.url, CHAT, GUARDED[CHAT])[0] == 200
        before = coordinator.memory_info().rss
        for path, make, status, cause in PAST_A_LIMIT * 2:
            # Unlike the time on the clock, this does not depend on the machine's load.
            used = sum(coordinator.cpu_times()[:2])
            got, reply = call(server.url, path, make())
            assert (got, cause in reply["error"]["message"]) == (status, True), reply
            assert sum(coordinator.cpu_times()[:2]) - used < 1, reply
        wait_until(lambda: coordinator.memory_info().rss < before + (4 << 20))


def test_a_reply_too_large_to_hold_must_be_streamed(plain_server):
    ask = {"prompt": [[1] * 1000] * 13, "echo": True, "logprobs": 20, "max_tokens": 0}
    status, reply = call(plain_server.url, COMPLETIONS, ask)
    assert (status, reply["error"]["param"]) == (400, "stream")


def test_odd_framing_is_answered_and_never_mistaken_for_the_next_request(plain_server):
    def exchange(data):
        address = connect(plain_server.url)
        with socket.create_connection((address.host, address.port)) as raw:
            raw.sendall(data)
            replies = raw.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
        return [int(reply[:3]) for reply in replies]

    health, last = b"GET /health HTTP/1.1\r\n\r\n", b"GET /nothing HTTP/1.1\r\n\r\n"
    post = b"POST /tokenize HTTP/1.1\r\n"
    chunks = b'Transfer-Encoding: chunked\r\n\r\n5\r\n{"pro\r\n9\r\nmpt":"a"}\r\n0\r\n\r\n'
    assert exchange(health + post + chunks + health + last) == [200, 200, 200, 404]
    assert exchange(post + b"\r\n" + health) == [400]
    assert exchange(b"GET /health HTTP/1.1\r\nContent-Length: 24\r\n\r\n" + health) == [200]
    assert exchange(post + b"A: %b\r\n" % (b"a" * 1000) * 50 + b"\r\n") == [413]
    assert exchange(b"nonsense\r\n\r\n") == [400]

    packed = gzip.compress(json.dumps({"prompt": "a"}).encode())
    status, reply = call(
        plain_server.url, COMPLETIONS, packed, headers={"Content-Encoding": "gzip"}
    )
    assert (status, "must not be compressed" in reply["error"]["message"]) == (400, True)


def test_refusals_are_logged_at_a_bounded_rate_and_without_their_text(tiny_moe):
    secret = "confidential\nforged"
    with serve(tiny_moe, "--workers", 1, env={"GLOG_minloglevel": "0"}, api_key="sesame") as server:
        for body in (
            {"prompt": secret},
            {"prompt": secret * 1000},
            {"prompt": "a", "model": secret},
            {"prompt": "a", "logit_bias": {secret: "x"}},
        ):
            call(server.url, COMPLETIONS, body, key="sesame")
        call(server.url, "/confidential%0Aforged", key="sesame")
        call(server.url, CHAT, {}, headers={"Origin": "https://confidential.example"})
        server.generate([secret], max_new_tokens=1)
        with pytest.raises(grpc.RpcError):
            server.generate([secret], temperature=-1)
        for _ in range(200):
            receive(send(server.url, "/metrics", key="confidential"))
        server.stop()
        log = server.log()
    assert "joined" in log
    assert "confidential" not in log and "forged" not in log
    for line in (
        "/v1/completions with 400: context_length_exceeded",
        "/v1/completions with 404: model_not_found",
        "/v1/completions with 400: bad field logit_bias",
        "an unknown route with 404: not found",
        "/v1/chat/completions with 403: origin_not_allowed",
        "/amoeba.v1.Inference/Generate with INVALID_ARGUMENT: bad field temperature",
    ):
        assert log.count(f"Refused a request to {line}\n") == 1
    assert 10 <= log.count("/metrics with 401: invalid_api_key") < 100
