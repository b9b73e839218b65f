"""The Python package's LLMClient, against a real server."""

import asyncio
import dataclasses
import io
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from amoeba import AmoebaError, Chat, GenerationParams, LLMClient

from tests.support.paths import AMOEBA, PROGRAMS, REAL_MOE, ROOT, examples, real_model
from tests.support.server import LOOPBACK_ONLY, amoeba, serve, wait_until
from tests.support.streams import open_sequences
from tools.serving import message_types

PACKAGE = ROOT / "client" / "python"
SAMPLING = {"max_new_tokens": 12, "temperature": 0.9, "top_k": 40, "seed": 3, "ignore_eos": True}
PARAMS = GenerationParams(**SAMPLING)
MESSAGES = [{"role": "user", "content": "歪?"}]


@pytest.fixture(scope="module")
def server(tiny_moe, certificate, tmp_path_factory):
    """It has a key and TLS, and a template that shows all that a chat holds."""
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text("{{ [messages, tools, mood | default(none)] | tojson }}")
    with serve(tiny_moe, "--chat-template", template, api_key="key", tls=certificate) as server:
        yield server


@pytest.fixture
def client(server, certificate):
    with LLMClient(server.address, api_key="key", tls=certificate[0]) as client:
        yield client


def joined(parts, count):
    """The text and tokens of each prompt."""
    results = [("", []) for _ in range(count)]
    for part in parts:
        text, tokens = results[part.prompt_index]
        results[part.prompt_index] = (text + part.text, tokens + list(part.token_ids))
    return results


def test_every_way_of_calling_gives_the_tokens_of_plain_grpc(server, client):
    expected = joined(server.generate(["Hello", [5, 6, 7], MESSAGES], **SAMPLING), 3)
    prompts = ["Hello", [5, 6, 7], Chat(MESSAGES)]

    async def use_asyncio():
        batch, *singles = await asyncio.gather(
            *(client.generate_async(each, PARAMS) for each in [prompts, *prompts])
        )
        parts = [part async for part in client.generate_async(prompts, PARAMS, stream=True)]
        return batch, singles, parts

    batch, singles, parts = asyncio.run(use_asyncio())
    for results in (singles, [client.generate(prompt, PARAMS) for prompt in prompts]):
        assert [(each.text, each.token_ids) for each in results] == expected
    streamed = list(client.generate(prompts, PARAMS, stream=True))
    for results in (batch, parts, streamed, client.generate(prompts, PARAMS)):
        assert joined(results, 3) == expected
        ends = [
            (each.finish_reason, each.usage.completion_tokens) for each in results if each.usage
        ]
        assert ends == [("length", 12)] * 3
    # The client is not tied to the first event loop.
    assert asyncio.run(client.generate_async("Hello", PARAMS)).text == expected[0][0]


def test_prompts_and_params_may_be_iterators(client):
    def tokens(results):
        return [(each.prompt_index, each.token_ids) for each in results]

    lines = ["one\n", "two\n", "three\n"]
    expected = tokens(client.generate(lines, PARAMS))
    for prompts in ((line for line in lines), map(str, lines), io.StringIO("".join(lines))):
        assert tokens(client.generate(prompts, PARAMS)) == expected
    assert tokens(asyncio.run(client.generate_async(iter(lines), PARAMS))) == expected
    expected = client.generate([5, 6, 7], PARAMS).token_ids
    assert client.generate(iter([5, 6, 7]), PARAMS).token_ids == expected
    assert client.generate([iter([5, 6, 7])], PARAMS)[0].token_ids == expected

    chat = Chat(iter(MESSAGES))
    params = GenerationParams(max_new_tokens=5, logit_bias={97: 100}, stop_strings=iter(["aa"]))
    assert [client.generate(chat, params).finish_reason for _ in range(2)] == ["stop"] * 2
    for mistake in (MESSAGES[0], b"Hello", io.BytesIO(b"Hello\n")):
        with pytest.raises(TypeError, match="a prompt is text"):
            client.generate(mistake, PARAMS)


def test_a_salt_and_the_cached_tokens_cross_the_wire(client):
    def cached(salt):
        params = GenerationParams(max_new_tokens=1, cache_salt=salt)
        return client.generate(list(range(40)), params).usage.cached_tokens

    assert [cached("a"), cached("a"), cached("b")] == [0, 32, 0]


def test_params_are_those_of_the_proto():
    fields = set(message_types()["GenerationParams"].DESCRIPTOR.fields_by_name)
    assert {f.name for f in dataclasses.fields(GenerationParams)} == fields - {"logits_digests"}


def test_maps_stops_and_scores_cross_the_wire(client):
    params = GenerationParams(
        max_new_tokens=5, temperature=0, logit_bias={ord("a"): 100}, stop_strings="aaa", logprobs=2
    )
    result = client.generate("Hi", params)
    assert (result.text, result.finish_reason) == ("", "stop")
    assert [(each.raw, len(each.alternatives)) for each in result.logprobs] == [(b"a", 2)] * 3


def test_all_of_a_chat_reaches_the_template(client):
    messages = [{"role": "assistant", "content": None, "tool_calls": [{"id": "歪"}]}, *MESSAGES]
    chat = Chat(messages, tools=[{"type": "function"}], template_variables={"mood": "calm"})
    result = client.generate(chat, GenerationParams(max_new_tokens=0, prompt_logprobs=True))
    # The first token has no score.
    rendered = b"[" + b"".join(token.raw for token in result.prompt_logprobs)
    assert json.loads(rendered) == [messages, chat.tools, "calm"]
    with pytest.raises(TypeError, match=r"Chat\(messages\)"):
        client.generate(MESSAGES)


def test_status_is_that_of_the_command(server, client, certificate):
    wait_until(lambda: open_sequences(server) == 0)
    flags = ["--server", server.address, "--api-key", "key", "--tls-ca", certificate[0]]
    printed = json.loads(amoeba("status", "--json", *flags).stdout)
    status = client.status()
    assert status["workers"][0]["cache"]["slots"] == printed["workers"][0]["cache"]["slots"] > 0
    assert status.keys() == printed.keys()


def test_errors_have_a_code_and_a_cause(server, client, certificate):
    def code_and_cause(client, params=PARAMS):
        async def stream_async():
            async for _ in client.generate_async("Hi", params, stream=True):
                pass

        errors = []
        for call in (
            lambda: client.generate("Hi", params),
            lambda: list(client.generate("Hi", params, stream=True)),
            lambda: asyncio.run(client.generate_async("Hi", params)),
            lambda: asyncio.run(stream_async()),
        ):
            with pytest.raises(AmoebaError) as caught:
                call()
            errors.append(caught.value)
        assert len({error.code for error in errors}) == 1, errors
        code = errors[0].code
        return f"{code} {errors[0].message}"

    def connect(**options):
        return LLMClient(server.address, **{"api_key": "key", "tls": certificate[0], **options})

    assert "INVALID_ARGUMENT top_p is 2" in code_and_cause(client, GenerationParams(top_p=2))
    for key in ("", "wrong"):
        assert "UNAUTHENTICATED" in code_and_cause(connect(api_key=key))
    for tls in (False, True):
        assert f"UNAVAILABLE the server at {server.address}" in code_and_cause(connect(tls=tls))
    assert "DEADLINE_EXCEEDED" in code_and_cause(connect(timeout=1e-6))


def test_leaving_a_stream_cancels_its_request(server, client):
    prompts, params = ["a"] * 200, GenerationParams(max_new_tokens=1000, ignore_eos=True)

    async def leave():
        stream = client.generate_async(prompts, params, stream=True)
        await anext(stream)
        await stream.aclose()

    steps = server.status().steps
    next(client.generate(prompts, params, stream=True))
    asyncio.run(leave())
    wait_until(lambda: open_sequences(server) == 0)
    # Either request would take 4,000 steps, at 64 sequences in each.
    assert server.status().steps - steps < 4000


def documented_examples():
    return [code for language, code in examples("python.md") if language == "python"]


def test_documented_examples_run_on_a_real_model(capsys, monkeypatch):
    folder = real_model(REAL_MOE)
    plain, with_asyncio, offline, with_transformers = documented_examples()

    def run(example, address=""):
        exec(example.replace("127.0.0.1:50051", address), {"__name__": "__main__"})
        return capsys.readouterr().out

    with serve(folder, "--max-seq-length", 512) as server:
        outputs = [run(plain, server.address), run(with_asyncio, server.address)]
    assert "Rome" in outputs[0]
    programs = {"AMOEBA_PROGRAM": AMOEBA, "AMOEBA_HF": PROGRAMS / "hf"}
    for name, value in {**LOOPBACK_ONLY, **programs}.items():
        monkeypatch.setenv(name, str(value))
    assert re.search(r"(?s)Paris.*wet\?  (Yes|No)\n$", run(offline))
    for output in [*outputs, run(with_transformers)]:
        assert "Paris" in output
        assert "Wednesday" in output


def test_documented_examples_pass_a_strict_type_check(tmp_path):
    # Following the last one's imports into transformers would take minutes.
    (tmp_path / "examples.py").write_text("\n".join(documented_examples()[:3]))
    env = {**os.environ, "MYPYPATH": str(PACKAGE / "src")}
    command = [sys.executable, "-m", "mypy", "--strict", "examples.py"]
    subprocess.run(command, cwd=tmp_path, env=env, check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_and_works_outside_the_checkout(source, tiny_moe, plain_server, tmp_path):
    def run(*command, **env):
        return subprocess.check_output(command, cwd=tmp_path, env={**os.environ, **env}, text=True)

    # The environment has the build tool and the dependencies, so no index is needed.
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    repository = tmp_path / "repository"
    shutil.copytree(
        PACKAGE, repository / "client/python", ignore=shutil.ignore_patterns("__pycache__")
    )
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *offline, repository / "client/python")
        [requirement] = tmp_path.glob("amoeba-*-py3-none-any.whl")
    else:
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the package"]):
            run(*git, *arguments)
        requirement = f"git+{repository.as_uri()}#subdirectory=client/python"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", "site", requirement)
    shutil.rmtree(repository)
    assert (tmp_path / "site/amoeba/py.typed").exists()

    script = f"""
import amoeba, sys
assert amoeba.__file__.startswith({str(tmp_path)!r})
print(amoeba.MoE({str(tiny_moe)!r}).generate([[5, 6, 7]], max_new_tokens=4)[0][3:])
assert not {{"torch", "numpy"}} & set(sys.modules)
"""
    path = f"{AMOEBA.parent}{os.pathsep}{os.environ['PATH']}"
    output = run(sys.executable, "-c", script, PYTHONPATH="site", PATH=path, **LOOPBACK_ONLY)
    [expected] = plain_server.generate([[5, 6, 7]], max_new_tokens=4, temperature=0)
    assert json.loads(output) == list(expected.token_ids)
