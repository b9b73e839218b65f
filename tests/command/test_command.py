"""The verbs of the `amoeba` command."""

import json
import re
import socket

import pytest
import transformers

from tests.checkpoints import write_gguf
from tests.support.paths import BIN
from tests.support.server import amoeba, children, serve

SHORT = ["--max-new-tokens", "12"]


def answer(server, prompt, **params):
    """The line that `run` must print."""
    params = {"max_new_tokens": 12, "temperature": 0, **params}
    return server.generate([prompt], **params)[0].text + "\n"


def user(text):
    return {"role": "user", "content": text}


def test_version_and_help(plain_server):
    version, commit, back_ends, instructions = amoeba("--version").stdout.splitlines()
    assert re.fullmatch(r"amoeba \d+\.\d+\.\d+\+[0-9a-f]{12}", version)
    assert re.fullmatch(r"commit: ([0-9a-f]{12}(-dirty)?|unknown)", commit)
    [worker] = plain_server.status().workers
    assert instructions == f"instruction set: {worker.instruction_set}"
    why_not = amoeba("--list-gpus", program=BIN / "worker" / "amoeba-worker").stderr
    cuda = "" if "no CUDA code" in why_not else ", cuda (no usable GPU)"
    assert back_ends == f"back ends: cpu{cuda}"
    assert "--host-memory" in amoeba("serve", "--help").stdout
    bare = amoeba()
    assert (bare.returncode, bare.stdout) == (2, "")
    assert "tokenize" in bare.stderr


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("serve", "MODEL"),
        ("run --prompt a", "MODEL or --server"),
        ("run model --server a:1", "--server"),
        ("run --server a:1 --workers 2", "--workers"),
        ("run model --raw --system a", "--system"),
        ("serve model --workers 0", "--workers"),
        ("serve model --threads many", "--threads"),
        ("serve model --device tpu", "--device"),
        ("serve model --grpc-port 65536", "--grpc-port"),
        ("serve model --join a:1 --host ::", "--join"),
        ("srve model", "srve"),
    ],
)
def test_a_usage_error_names_the_flag(arguments, named):
    result = amoeba(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert named in result.stderr


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_run_prints_the_answer_and_its_timings_apart(tiny_moe, plain_server, tmp_path, form):
    model = tiny_moe if form == "folder" else write_gguf(tiny_moe, tmp_path / "tiny.gguf")
    result = amoeba("run", model, "--prompt", "-$(a) `b`", *SHORT)
    assert (result.returncode, result.stdout) == (0, answer(plain_server, [user("-$(a) `b`")]))
    assert re.search(
        r"Time to first token: [\d.]+ s.*\nDecode rate: [\d.]+ tokens/s", result.stderr
    )
    assert re.match(r"Using the CPU: .*\nWorker \d+: cpu.*KV", result.stderr, re.DOTALL)
    assert "Loading" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "prompt", "params"),
    [
        ("--raw", "Hi", {}),
        ("--system Obey", [{"role": "system", "content": "Obey"}, user("Hi")], {}),
        ("--raw --seed 3", "Hi", {"temperature": 1, "seed": 3}),
        ("--raw --seed 3 --temperature 2", "Hi", {"temperature": 2, "seed": 3}),
        ("--raw --seed 3 --top-k 2", "Hi", {"temperature": 1, "seed": 3, "top_k": 2}),
        ("--raw --seed 3 --top-p 0.3", "Hi", {"temperature": 1, "seed": 3, "top_p": 0.3}),
        ("--raw --seed 3 --min-p 0.6", "Hi", {"temperature": 1, "seed": 3, "min_p": 0.6}),
        ("--raw --repetition-penalty 0.1", "Hi", {"repetition_penalty": 0.1}),
        ("--raw --presence-penalty -2", "Hi", {"presence_penalty": -2}),
        ("--raw --frequency-penalty -2", "Hi", {"frequency_penalty": -2}),
        ("--raw --stop never --stop \ufffd", "Hi", {"stop_strings": ["\ufffd"]}),
    ],
)
def test_run_passes_its_flags_to_a_server(plain_server, flags, prompt, params):
    server = ["--server", plain_server.address, "--max-new-tokens", 60]
    result = amoeba("run", *server, "--prompt", "Hi", *flags.split())
    assert result.stdout == answer(plain_server, prompt, max_new_tokens=60, **params)
    assert flags == "--raw" or result.stdout != answer(plain_server, "Hi", max_new_tokens=60)


@pytest.mark.parametrize("path", ["", "/", "/v1"])
def test_the_http_address_names_the_server_too(plain_server, path):
    server = ["--server", plain_server.url + path]
    result = amoeba("run", *server, "--prompt", "Hi", *SHORT)
    assert (result.returncode, result.stdout) == (0, answer(plain_server, [user("Hi")]))
    assert json.loads(amoeba("status", *server, "--json").stdout)["state"] == "ready"


@pytest.mark.parametrize("typed", ["one\ntwo\n", "\ufeffone\r\n\r\ntwo"])
def test_a_chat_remembers_its_turns(plain_server, typed):
    first = answer(plain_server, [user("one")])
    turns = [user("one"), {"role": "assistant", "content": first[:-1]}, user("two")]
    result = amoeba("run", "--server", plain_server.address, *SHORT, stdin=typed)
    assert (result.returncode, result.stdout) == (0, first + answer(plain_server, turns))


@pytest.mark.parametrize("piped", ["one\ntwo\n", "\ufeffone\r\ntwo\r\n\r\n", "one\ntwo"])
def test_piped_text_comes_before_the_prompt(plain_server, piped):
    result = amoeba(
        "run", "--server", plain_server.address, "--prompt", "Why?", *SHORT, stdin=piped
    )
    assert result.stdout == answer(plain_server, [user("one\ntwo\n\nWhy?")])
    assert result.stdout != answer(plain_server, [user("Why?")])


def test_run_uses_the_given_chat_template(tiny_moe, plain_server, tmp_path):
    template = tmp_path / "my template.jinja"
    template.write_text("Q: {{ messages[0].content }} A:")
    result = amoeba("run", tiny_moe, "--chat-template", template, "--prompt", "Hi", *SHORT)
    assert result.stdout == answer(plain_server, "Q: Hi A:")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--prompt", b"caf\xe9"], "not UTF-8"),
        (["--prompt", "a", "--top-p", 7], "top_p"),
        (["--prompt", "a", "--api-key", "a\nb"], "API key"),
    ],
)
def test_run_refuses_bad_input(plain_server, flags, named):
    result = amoeba("run", "--server", plain_server.address, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert named in result.stderr


def test_status_shows_workers_shards_and_caches(tiny_moe):
    with serve(tiny_moe, "--workers", 2, "--host-memory", "1GiB", api_key="sesame") as server:
        ask = ["status", "--server", server.address]
        assert "key" in amoeba(*ask).stderr
        status = json.loads(amoeba(*ask, "--json", "--api-key", "sesame").stdout)
        table = amoeba(*ask, env={"AMOEBA_API_KEY": "sesame"}).stdout
        pids = {worker.pid for worker in children(server, "worker")}

    assert (status["model"], status["state"], status["epoch"]) == (str(tiny_moe), "ready", 1)
    assert {worker["pid"] for worker in status["workers"]} == pids
    for worker in status["workers"]:
        assert (worker["host"], worker["state"]) == (socket.gethostname(), "ready")
        assert (worker["device"], worker["experts"], worker["budget_bytes"]) == (
            "cpu",
            8,
            512 << 20,
        )
        assert all(isinstance(figure, int | float) for figure in worker["cache"].values())
        assert re.search(rf"{worker['pid']} +ready +cpu +\d+ +512.0 MiB +8 ", table)
    assert "epoch 1" in table


def test_an_absent_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        for verb in ("status", "run"):
            result = amoeba(verb, "--server", address)
            assert (result.returncode, result.stdout) == (1, "")
            assert f"the server at {address} is unavailable" in result.stderr


@pytest.mark.parametrize("text", ["", "the end\r\n", "歪\0🦙<|end|>"])
def test_tokenize_prints_the_ids_of_transformers(tiny_moe, text):
    expected = transformers.AutoTokenizer.from_pretrained(tiny_moe).encode(text)
    assert json.loads(amoeba("tokenize", tiny_moe, stdin=text).stdout) == expected


def test_tokenize_refuses_what_is_not_utf8(tiny_moe):
    result = amoeba("tokenize", tiny_moe, stdin=b"caf\xe9")
    assert (result.returncode, result.stdout) == (1, "")
    assert "UTF-8" in result.stderr


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_template_prints_exactly_the_rendered_text(tmp_path, mark, newline):
    template = tmp_path / "chat.jinja"
    source = "{% for word in words %}\n{{ word }}\n{% endfor %}\nend\n"
    template.write_text(mark + source, newline=newline)
    variables = mark + '{"words": ["歪", 2]}' + newline
    assert amoeba("template", "--chat-template", template, stdin=variables).stdout == "歪\n2\nend"


@pytest.mark.parametrize(
    ("source", "variables", "named"),
    [
        ("a\n{% if %}", "{}", "chat.jinja:2"),
        ("{{ raise_exception('No system role') }}", "{}", "No system role"),
        ("a", "{", "standard input"),
        ("a", "[]", "not an object"),
    ],
)
def test_template_errors_name_their_cause(tmp_path, source, variables, named):
    (tmp_path / "chat.jinja").write_text(source)
    result = amoeba("template", "--chat-template", tmp_path / "chat.jinja", stdin=variables)
    assert (result.returncode, result.stdout) == (1, "")
    assert named in result.stderr
