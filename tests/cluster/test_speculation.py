"""Speculation saves steps and changes nothing that a client sees."""

import pytest

from tests.checkpoints import make_tiny
from tests.checkpoints.mtp import make_with_mtp
from tests.checkpoints.published import rewrite
from tests.support.server import serve
from tests.support.stores import prepare, refusal
from tests.support.streams import EXACT, GREEDY, SEEDED
from tests.support.web import metric

# Mostly "a" and at times "b", so that guesses are made, and are both right and wrong.
BIAS = {"logit_bias": {97: 30, 98: 27.5}}
TWO_WORKERS = ["--workers=2", "--tensor-parallel-size=2", "--pipeline-parallel-size=2"]
PARAMS = {
    "greedy": GREEDY,
    "sampled": {**SEEDED, **BIAS},
    "penalised": {**GREEDY, **BIAS, "frequency_penalty": 0.1, "presence_penalty": 0.5},
    "scored": {**SEEDED, **BIAS, "logprobs": 3, "prompt_logprobs": True},
    "stopped": {**GREEDY, **BIAS, "stop_strings": ["a" * 21]},
}


def answers(server, params, prompts=("a" * 40, "ab" * 9)):
    generations = server.generate(prompts, max_new_tokens=100, **params, **EXACT)
    for generation in generations:
        generation.usage.ClearField("seconds_to_first_token")
        generation.usage.ClearField("decode_tokens_per_second")
        generation.usage.ClearField("cached_tokens")  # The plain server caches none.
    return generations


@pytest.mark.parametrize("workers", [1, 2])
def test_answers_equal_those_without_it(tiny_moe, plain_server, workers):
    with serve(tiny_moe, "--workers", workers, "--threads", 1) as server:
        for name, params in PARAMS.items():
            assert answers(server, params) == answers(plain_server, params), name
        accepted = metric(server, "amoeba_accepted_tokens_total")
        assert 0 < accepted <= metric(server, "amoeba_drafted_tokens_total")
    assert metric(plain_server, "amoeba_drafted_tokens_total") == 0


def assert_drafts_change_nothing(server, plain):
    # Nothing repeats in it, so only the drafter can have a guess.
    server.generate(["Hi"], max_new_tokens=8, temperature=0, repetition_penalty=100, **EXACT)
    assert metric(server, "amoeba_drafted_tokens_total") > 0
    for name, params in PARAMS.items():
        assert answers(server, params) == answers(plain, params), name


@pytest.mark.parametrize("layout", ["--workers=1", *TWO_WORKERS])
def test_a_draft_model_changes_no_answer(tiny_moe, plain_server, layout, tmp_path):
    def surer(_, tensors):
        return tensors | {"model.norm.weight": 16 * tensors["model.norm.weight"]}

    drafter = rewrite(tiny_moe, tmp_path / "drafter", surer)
    with serve(tiny_moe, "--draft-model", drafter, layout, "--threads", 1) as server:
        assert_drafts_change_nothing(server, plain_server)


@pytest.mark.parametrize(
    ("family", "layout"),
    [("qwen3_5_moe_text", TWO_WORKERS[0]), *(("deepseek_v3", it) for it in TWO_WORKERS)],
)
def test_an_mtp_layer_changes_no_answer_from_a_store_on_two_workers(family, layout, tmp_path):
    # Only the first draft is ordered however slow the drafter proves, so that one must be taken.
    model, _ = make_with_mtp(family, tmp_path, sureness=100)
    prepare(model, tmp_path / "offload")
    flags = ["--offload-dir", tmp_path / "offload", layout, "--threads=1", "--max-batch-tokens=16"]
    with (
        serve(model, "--mtp", *flags) as server,
        serve(model, "--no-speculation", "--threads", 1) as plain,
    ):
        assert_drafts_change_nothing(server, plain)


def test_a_drafter_that_cannot_serve_is_refused(tiny_moe, tmp_path):
    run = ["run", tiny_moe, "--prompt", "Hi"]
    assert "has no MTP layer" in refusal(*run, "--mtp")
    other = make_tiny("llama", tmp_path, vocab_size=2000)
    assert "need the same tokenizer" in refusal(*run, "--draft-model", other)
