"""The Python package's MoE: `generate` as in transformers, and the life of its engine."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
import transformers
from amoeba import AmoebaError, MoE

from tests.checkpoints import load_reference, make_tiny
from tests.support.paths import AMOEBA, ROOT, real_model
from tests.support.server import LOOPBACK_ONLY, wait_until_gone

PAD = 0
LEFT = torch.tensor([[PAD, PAD, PAD, 72, 105], [87, 111, 114, 108, 100], [PAD, 50, 43, 50, 61]])
RIGHT = torch.tensor([[72, 105, PAD, PAD, PAD], [87, 111, 114, 108, 100], [50, 43, 50, 61, PAD]])
CONFIG = {"workers": 1, "threads": 1}


class Recorder:
    def __init__(self):
        self.calls = []

    def put(self, value):
        self.calls.append((tuple(value.shape), value.tolist()))

    def end(self):
        self.calls.append("end")


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**LOOPBACK_ONLY, "AMOEBA_PROGRAM": str(AMOEBA)}.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def model(tiny_moe, tmp_path_factory):
    offload = tmp_path_factory.mktemp("offload")
    with MoE(tiny_moe, {**CONFIG, "device_memory_ratio": 0.5, "offload_path": offload}) as model:
        yield model
    assert [path.suffix for path in offload.iterdir()] == [".hot-0-of-1"]


@pytest.fixture(scope="module")
def reference(tiny_moe):
    return load_reference(tiny_moe)


def assert_same_as_transformers(model, reference, ids, **options):
    ours, theirs = Recorder(), Recorder()
    output = model.generate(ids, attention_mask=ids != PAD, streamer=ours, **options)
    expected = reference.generate(ids, attention_mask=ids != PAD, streamer=theirs, **options)
    assert output.dtype == expected.dtype
    assert output.tolist() == expected.tolist()
    assert ours.calls == theirs.calls
    return output


@pytest.mark.parametrize("options", [{}, {"max_new_tokens": 7}, {"max_length": 9}])
def test_output_and_streamer_calls_equal_those_of_transformers(model, reference, options):
    assert_same_as_transformers(model, reference, LEFT, **options)


@pytest.mark.parametrize("pad", [{}, {"pad_token_id": PAD}])
def test_rows_that_end_early_are_padded_as_in_transformers(model, reference, pad):
    free = model.generate(LEFT, LEFT != PAD, max_new_tokens=8)[:, 5:].tolist()
    for ends in ([free[0][1]], [free[0][1], free[1][3], free[2][5]]):
        output = assert_same_as_transformers(
            model, reference, LEFT, max_new_tokens=8, eos_token_id=ends, **pad
        )
        assert output[0, 5:].tolist() != free[0]
    assert output.shape[1] < 5 + 8


def test_padding_on_either_side_and_every_array_type_give_the_same_tokens(model):
    expected = model.generate(LEFT, LEFT != PAD)[:, 5:].tolist()
    for convert in (lambda ids: ids.int(), lambda ids: ids.numpy(), lambda ids: ids.tolist()):
        ids, streamer = convert(RIGHT), Recorder()
        output = model.generate(ids, convert(RIGHT != PAD), streamer=streamer)
        assert type(output) is type(ids)
        assert getattr(output, "dtype", None) == getattr(ids, "dtype", None)
        assert torch.as_tensor(output).tolist() == np.hstack([RIGHT.tolist(), expected]).tolist()
        assert [call[0] for call in streamer.calls[:2]] == [(3, 5), (3,)]
    # Without a mask, padding is known by its id.
    assert model.generate(LEFT, pad_token_id=PAD)[:, 5:].tolist() == expected


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("as_lists", [False, True])
def test_a_text_streamer_prints_each_row(model, rows, as_lists, capsys):
    class Numbers:
        def decode(self, ids):
            return "".join(f"{token} " for token in ids)

    ids = LEFT[:rows].tolist() if as_lists else LEFT[:rows]
    streamer = transformers.TextStreamer(Numbers(), skip_prompt=True)
    output = model.generate(ids, LEFT[:rows] != PAD, streamer=streamer, max_new_tokens=4)
    printed = [list(map(int, line.split())) for line in capsys.readouterr().out.splitlines()]
    assert printed == torch.as_tensor(output)[:, 5:].tolist()


def test_sampling_needs_do_sample_and_follows_the_seed(model):
    def generate(**options):
        return model.generate([[72, 105]], temperature=5.0, **options)

    assert generate(seed=1) == generate(seed=2) == generate(do_sample=True, top_k=1)
    assert generate(do_sample=True, seed=1) == generate(do_sample=True, seed=1) != generate()


def test_the_checkpoints_generation_config_gives_the_defaults(tiny_moe, tmp_path):
    folder = shutil.copytree(tiny_moe, tmp_path / "-model")
    settings = {"max_new_tokens": 30, "repetition_penalty": 3.0, "pad_token_id": PAD}
    (folder / "generation_config.json").write_text(json.dumps({**settings, "eos_token_id": 9}))
    with MoE(folder, CONFIG) as model:
        output = assert_same_as_transformers(model, load_reference(folder), LEFT[1:2])
        # The server, which reads that file too, must not bring back what is turned off.
        plain = model.generate(LEFT[1:2], repetition_penalty=1.0)
        assert model.generate(LEFT[1:2], repetition_penalty=None).tolist() == plain.tolist()
    assert output.shape == (1, 35)
    assert output.tolist() != plain.tolist()


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([[1]], {"num_beams": 4}, "does not support num_beams=4"),
        ([1, 2], {}, "two dimensions"),
        ([[1], [1, 2]], {}, "differ in length"),
        ([[1, 2]], {"attention_mask": [[1]]}, "the shape of input_ids"),
        ([[1, 2]], {"max_length": 2}, "already has 2 tokens"),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, ids, options, message):
    with pytest.raises(ValueError, match=message):
        model.generate(ids, **options)


def test_a_failed_start_gives_the_cause(tiny_moe, monkeypatch):
    before = set(psutil.Process().children())
    with pytest.raises(AmoebaError, match="needs at least"):
        MoE(tiny_moe, {"host_memory": "1KiB"})
    with pytest.raises(AmoebaError, match="--host-memroy"):
        MoE(tiny_moe, {"host_memroy": "1GiB"})
    with pytest.raises(ValueError, match="device_memory_ratio is 75"):
        MoE(tiny_moe, {"device_memory_ratio": 75})
    monkeypatch.setenv("AMOEBA_PROGRAM", str(tiny_moe))
    with pytest.raises(FileNotFoundError, match="AMOEBA_PROGRAM"):
        MoE(tiny_moe)
    assert set(psutil.Process().children()) == before


@pytest.mark.parametrize(
    "ending", ["model.close()", "del model", "exit()", "os.kill(os.getpid(), 9)"]
)
def test_no_process_is_left_behind(tiny_moe, ending):
    # The engine comes from the checkout, and outlives the thread that started it.
    script = f"""
import amoeba, concurrent.futures, os
with concurrent.futures.ThreadPoolExecutor() as pool:
    model = pool.submit(amoeba.MoE, {str(tiny_moe)!r}, {CONFIG}).result()
print(model.generate([[1]]), flush=True)
input()
{ending}
input()
"""
    env = {**os.environ, "AMOEBA_PROGRAM": "", "PATH": "", "PYTHONPATH": "client/python/src"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, env=env, **pipes) as python:
        assert python.stdout.readline().startswith(b"[[1, ")
        processes = psutil.Process(python.pid).children(recursive=True)
        assert len(processes) == 3
        os.write(python.stdin.fileno(), b"\n")
        wait_until_gone(processes)
        python.kill()


def test_an_encoder_decoder_returns_only_its_decoders_tokens():
    folder = real_model("google-t5/t5-small")
    prompts = [f"translate English to German: {text}" for text in ("Yes.", "The house is old.")]
    ids = transformers.AutoTokenizer.from_pretrained(folder)(prompts, padding=True).input_ids
    with MoE(folder, CONFIG) as model:
        for options in ({}, {"max_length": 3}):
            assert_same_as_transformers(model, load_reference(folder), torch.tensor(ids), **options)


def test_forced_bos_token_id_chooses_nllbs_language(tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz"]
    tokenizer = transformers.NllbTokenizer(
        {piece: i for i, piece in enumerate(pieces)},
        [],
        extra_special_tokens=["eng_Latn", "fra_Latn"],
    )
    settings = {"vocab_size": len(tokenizer), "eos_token_id": 2, "decoder_start_token_id": 2}
    make_tiny("nllb-moe", tmp_path, **settings)
    tokenizer.save_pretrained(tmp_path)
    ids = tokenizer(["good day"], return_tensors="pt").input_ids
    french = tokenizer.convert_tokens_to_ids("fra_Latn")
    options = {"forced_bos_token_id": french, "max_new_tokens": 5}
    with MoE(tmp_path, CONFIG) as model:
        output = model.generate(ids, **options)
    assert output.tolist() == load_reference(tmp_path).generate(ids, **options).tolist()
