"""API keys, TLS and the limits on what a request may cost."""

import ssl
import subprocess

import grpc
import openai
import pytest

from tests.support.paths import PROGRAMS
from tests.support.server import amoeba, children, ready_workers, serve, wait_until
from tests.support.streams import GREEDY, open_sequences
from tests.support.web import CHAT, COMPLETIONS, call, metric, openai_client, send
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


@pytest.mark.parametrize(("text", "cause"), [(" \n", "holds no key"), ("a\nb\n", "one line")])
def test_a_key_file_without_one_key_is_refused(tmp_path, text, cause):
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


def test_prompts_stay_out_of_the_most_verbose_log(tiny_moe):
    with serve(tiny_moe, "--workers", 1, env={"GLOG_minloglevel": "0"}) as server:
        for prompt in ("confidential", "confidential" * 1000):
            call(server.url, COMPLETIONS, {"prompt": prompt})
        server.generate(["confidential"], max_new_tokens=1)
        server.stop()
        assert "joined" in server.log()
        assert "confidential" not in server.log()
