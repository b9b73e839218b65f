"""Encoder-decoders give the logits and the text of transformers, and of llama.cpp for GGUF."""

import json
import subprocess
import sys

import grpc
import numpy as np
import pytest
import torch
import transformers

from tests.checkpoints import encoder_decoders, load_reference, make_tiny
from tests.support.logits import (
    BACKENDS,
    SOURCE_TOKENS,
    TOLERANCE,
    amoeba_logits,
    encoder_reference,
    typical_error,
    worst_error,
)
from tests.support.paths import REAL_ENCODER_DECODERS, ROOT, environment, real_model
from tests.support.server import amoeba, serve

GATED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
# By name: the family, and the arguments of make_tiny.
MODELS = {family: (family, {}) for family in encoder_decoders.FAMILIES} | {
    "t5_gated": ("t5", GATED),
    "t5_short_reach": (
        "t5",
        {"relative_attention_num_buckets": 14, "relative_attention_max_distance": 20},
    ),
    "switch_roomy": ("switch_transformers", {"expert_capacity": SOURCE_TOKENS}),
    "switch_all_sparse": (
        "switch_transformers",
        {"num_sparse_decoder_layers": 2, "router_bias": True},
    ),
    "nllb_roomy": ("nllb-moe", {"moe_eval_capacity_token_fraction": 1.0}),
    "nllb_by_position": (
        "nllb-moe",
        {
            "moe_eval_capacity_token_fraction": -1.0,
            "expert_capacity": 25,
            "batch_prioritized_routing": False,
            "normalize_router_prob_before_dropping": True,
            "decoder_attention_heads": 2,
            "decoder_ffn_dim": 48,
        },
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_logits(name, tiny):
    source, tokens, expected = encoder_reference(tiny(name))
    for backend in [*BACKENDS, "cuda"] if name in encoder_decoders.FAMILIES else BACKENDS:
        error = worst_error(amoeba_logits(tiny(name), tokens, backend, source), expected)
        assert error <= TOLERANCE, f"on the {backend} back end"


@pytest.mark.parametrize(
    ("name", "roomy"), [("switch_transformers", "switch_roomy"), ("nllb-moe", "nllb_roomy")]
)
def test_capacity_shows_in_the_logits(name, roomy, tiny):
    source, tokens, expected = encoder_reference(tiny(name))
    assert worst_error(amoeba_logits(tiny(roomy), tokens, "cpu", source), expected) > 10 * TOLERANCE


@pytest.mark.parametrize("name", ["switch_transformers", "nllb-moe"])
def test_pickled_checkpoint(name, tiny, tmp_path):
    # Tied tensors are stored under every name, and NLLB-MoE without its head or its prefix.
    model = load_reference(tiny(name))
    torch.save(getattr(model, "model", model).state_dict(), tmp_path / "pytorch_model.bin")
    model.config.save_pretrained(tmp_path)
    source, tokens, _ = encoder_reference(tiny(name))
    pickled, plain = (
        amoeba_logits(folder, tokens, "cpu", source) for folder in (tmp_path, tiny(name))
    )
    assert np.array_equal(pickled, plain)


def llama_cpp_logits(model, source, tokens):
    prefix = environment("llama")
    output = model.with_suffix(".logits")
    ids = [",".join(map(str, part)) for part in (source, tokens)]
    subprocess.run(
        [
            sys.executable,
            ROOT / "tests" / "support" / "llama_cpp_encoder.py",
            prefix,
            model,
            *ids,
            output,
        ],
        check=True,
    )
    return np.fromfile(output, np.float32).reshape(len(tokens), -1)


@pytest.mark.parametrize(("name", "scale"), [("t5", 8), ("t5_gated", 1)])
def test_gguf_gives_the_logits_of_llama_cpp(name, scale, tiny, tmp_path):
    source, tokens, exact = encoder_reference(tiny(name))
    exact = scale * exact  # llama.cpp does not divide the first T5's by the root of its width.

    floats = encoder_decoders.write_t5_gguf(tiny(name), tmp_path / "F32.gguf")
    theirs = llama_cpp_logits(floats, source, tokens)
    assert worst_error(theirs, exact) <= TOLERANCE, "the file is not what llama.cpp expects"
    assert worst_error(amoeba_logits(floats, tokens, "cpu", source), theirs) <= TOLERANCE

    quantised = encoder_decoders.write_t5_gguf(tiny(name), tmp_path / "Q8_0.gguf", "Q8_0")
    theirs = llama_cpp_logits(quantised, source, tokens)
    ours = amoeba_logits(quantised, tokens, "cpu", source)
    assert typical_error(ours, theirs) <= typical_error(theirs, exact)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("t5", {"dense_act_fn": "gelu"}, 'the activation "gelu"'),
        ("t5", {"relative_attention_num_buckets": 2}, "relative_attention_num_buckets is 2"),
        ("t5", {"decoder_start_token_id": 263}, "decoder_start_token_id is 263"),
        ("t5", {"num_decoder_layers": 1}, "decoder.block.1."),
        ("nllb-moe", {"second_expert_policy": "sampling"}, "second_expert_policy"),
    ],
)
def test_names_what_is_wrong_with_a_config(name, change, message, tiny, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(tiny(name) / "model.safetensors")
    config = json.loads((tiny(name) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    result = amoeba("run", tmp_path, "--prompt", "a")
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize("legacy", [False, True])
def test_languages_are_marked_as_by_transformers(legacy, tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz", "▁t"]
    tokenizer = transformers.NllbTokenizer(
        {piece: i for i, piece in enumerate(pieces)},
        [("▁", "t")],
        extra_special_tokens=["eng_Latn", "fra_Latn", "deu_Latn"],
        legacy_behaviour=legacy,
    )
    ids = {"vocab_size": len(tokenizer), "eos_token_id": 2, "decoder_start_token_id": 2}
    make_tiny("nllb-moe", tmp_path, **ids)
    tokenizer.save_pretrained(tmp_path)

    tokenizer.src_lang = "deu_Latn"
    source = tokenizer("guten tag", return_tensors="pt")
    start = torch.tensor([[2, tokenizer.convert_tokens_to_ids("fra_Latn")]])
    expected = load_reference(tmp_path)(**source, decoder_input_ids=start).logits[0, -1]
    languages = {"source_language": "deu_Latn", "target_language": "fra_Latn"}
    with serve(tmp_path) as server:
        assert server.status().has_encoder
        [answer] = server.generate(["guten tag"], max_new_tokens=1, logprobs=20, **languages)
        with pytest.raises(
            grpc.RpcError, match=r'target_language is "fr".*deu_Latn, eng_Latn, fra_Latn'
        ):
            server.generate(["guten tag"], **languages | {"target_language": "fr"})
        command = ["run", "--server", server.address, "--prompt", "tag", "--max-new-tokens", 1]
        command += ["--target-language", "fra_Latn"]
        assert "source_language is missing" in amoeba(*command).stderr
        assert amoeba(*command, "--source-language", "deu_Latn").returncode == 0

    assert answer.usage.prompt_tokens == source["input_ids"].shape[1]
    logprobs = expected.log_softmax(dim=0)
    for token in answer.logprobs[0].alternatives:
        assert abs(token.logprob - logprobs[token.id]) <= TOLERANCE * expected.std()


PROMPTS = [
    "translate English to German: The house is wonderful, and the garden is even better.",
    "summarize:" + " The river rose overnight and closed the old bridge. Schools stayed shut." * 10,
]


@pytest.mark.parametrize("name", REAL_ENCODER_DECODERS)
def test_real_greedy_text_equals_transformers(name):
    folder = real_model(name)
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), load_reference(folder)
    with serve(folder) as server:
        for penalty in (1.0, 1.5):
            options = {"max_new_tokens": 24, "repetition_penalty": penalty}
            answers = server.generate(PROMPTS, temperature=0, **options)
            for prompt, answer in zip(PROMPTS, answers, strict=True):
                source = tokenizer(prompt, return_tensors="pt")
                expected = model.generate(**source, do_sample=False, **options)[0, 1:].tolist()
                assert answer.usage.prompt_tokens == source["input_ids"].shape[1]
                assert list(answer.token_ids) == expected
                assert answer.text == tokenizer.decode(expected, skip_special_tokens=True)


def test_run_translates_with_no_flags():
    prompt = "translate English to German: The house is wonderful."
    result = amoeba("run", real_model("google-t5/t5-small"), "--prompt", prompt)
    assert result.stdout == "Das Haus ist wunderbar.\n"
