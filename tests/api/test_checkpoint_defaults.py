"""What a checkpoint says about sampling, and about how generation ends."""

import json
import shutil

import gguf
import pytest
import torch
import transformers

from tests.checkpoints import load_reference, write_gguf
from tests.support.server import serve, wait_until
from tests.support.stores import prepare
from tests.support.web import COMPLETIONS, post

SAMPLING = {"temperature": 0.6, "top_k": 5, "top_p": 0.9, "min_p": 0.25, "repetition_penalty": 1.5}
NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
FIXED = {"seed": 1, "ignore_eos": True}
ONE_WORKER = ["--workers", 1, "--threads", 1]
A, B, BEGIN, END = 65, 66, 261, 262


@pytest.fixture
def with_settings(tiny_moe, tmp_path):
    def write(**settings):
        folder = shutil.copytree(tiny_moe, tmp_path / "model")
        settings = {"eos_token_id": END, **settings}
        (folder / "generation_config.json").write_text(json.dumps(settings))
        return folder

    return write


def tokens(server, **params):
    """They must be the same over every front."""
    [answer] = server.generate(["Hello"], max_new_tokens=40, **FIXED, **params)
    ask = {"prompt": "Hello", "max_tokens": 40, "return_token_ids": True, **FIXED, **params}
    assert post(server, COMPLETIONS, **ask)["choices"][0]["token_ids"] == answer.token_ids
    ask = {"prompts": "Hello", "generation_params": {"max_new_tokens": 40, **FIXED, **params}}
    assert post(server, "/generate", **ask)["results"][0]["token_ids"] == answer.token_ids
    return list(answer.token_ids)


@pytest.mark.parametrize("kind", ["folder", "store", "nested config", "gguf"])
def test_sampling_defaults_fill_what_a_request_leaves_out(
    kind, with_settings, plain_server, tmp_path, monkeypatch
):
    model = with_settings(do_sample=True, **SAMPLING)
    if kind == "store":
        model = prepare(model, tmp_path / "offload")
    elif kind == "nested config":
        (model / "generation_config.json").unlink()
        config = json.loads((model / "config.json").read_text())
        config |= {**SAMPLING, "do_sample": False, "max_length": 20}
        (model / "config.json").write_text(json.dumps({"text_config": config}))
    elif kind == "gguf":
        write_header = gguf.GGUFWriter.write_header_to_file

        def with_sampling(writer):
            names = {"temperature": "temp", "repetition_penalty": "penalty_repeat"}
            for name, value in SAMPLING.items():
                add = writer.add_int32 if name == "top_k" else writer.add_float32
                add(f"general.sampling.{names.get(name, name)}", value)
            write_header(writer)

        monkeypatch.setattr(gguf.GGUFWriter, "write_header_to_file", with_sampling)
        model = write_gguf(model, tmp_path / "model.gguf")
    with serve(model, *ONE_WORKER) as server:
        assert tokens(server) == tokens(plain_server, **SAMPLING)
        assert tokens(server, **NEUTRAL) == tokens(plain_server) != tokens(server)
        off = {"top_k": 0, "min_p": 0}
        assert tokens(server, **off) == tokens(plain_server, **SAMPLING | off) != tokens(server)
        wait_until(lambda: "temperature 0.6, top_k 5, top_p 0.9, min_p 0.25" in server.log())


def test_do_sample_false_is_greedy_and_bad_values_are_reported(with_settings, plain_server):
    settings = {"do_sample": False, "temperature": 0.6, "top_p": 7, "top_k": "all", "num_beams": 4}
    with serve(with_settings(**settings, min_p=None), *ONE_WORKER) as server:
        assert tokens(server) == tokens(plain_server, temperature=0)
        assert tokens(server, temperature=1) == tokens(plain_server)
        report = 'top_k "all" (invalid), top_p 7 (invalid), num_beams 4 (not supported)'
        wait_until(lambda: report in server.log())


@pytest.mark.parametrize(
    "settings",
    [
        {"max_new_tokens": 7, "max_length": 9},
        {"max_length": 9},
        {"max_new_tokens": 30, "eos_token_id": list(range(200)), "min_new_tokens": 6},
        {"max_new_tokens": 30, "eos_token_id": list(range(200)), "min_length": 9},
        {"max_new_tokens": 9, "suppress_tokens": list(range(200))},
    ],
    ids=lambda settings: list(settings)[-1],
)
def test_an_answer_is_as_long_as_in_transformers(with_settings, settings):
    folder = with_settings(do_sample=False, **settings)
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode("Hello")
    expected = load_reference(folder).generate(torch.tensor([prompt]))[0, len(prompt) :].tolist()
    with serve(folder, *ONE_WORKER) as server:
        assert server.generate([prompt], temperature=0)[0].token_ids == expected
        reply = post(server, COMPLETIONS, prompt=prompt, temperature=0, return_token_ids=True)
        assert reply["choices"][0]["token_ids"] == expected
        [longer] = server.generate([prompt], max_new_tokens=40, ignore_eos=True)
        assert len(longer.token_ids) == 40


def test_the_checkpoints_stop_strings_end_an_answer(with_settings):
    with serve(with_settings(stop_strings=["AAA", "<|begin|>"]), *ONE_WORKER) as server:

        def answer(token, **params):
            [result] = server.generate(["a"], max_new_tokens=5, logit_bias={token: 100}, **params)
            return result.text, len(result.token_ids)

        assert answer(A) == answer(A, stop_strings=["B"]) == ("", 3)
        assert answer(BEGIN) == ("", 1)
        assert answer(A, ignore_eos=True) == ("AAAAA", 5)


def test_the_checkpoints_time_limit_ends_an_answer(with_settings):
    with serve(with_settings(max_time=1e-9), *ONE_WORKER) as server:
        [choice] = post(server, COMPLETIONS, prompt="a", logit_bias={B: 100})["choices"]
    assert choice["finish_reason"] == "length"
    assert 1 < len(choice["text"]) < 16
