"""Sliding windows, recurrent states and the quantised KV cache keep the bits of a plain run."""

import pytest

from tests.checkpoints.recent import RECENT
from tests.support.server import serve, wait_until
from tests.support.streams import EXACT, GREEDY, PROMPTS, batch_bits, bits
from tests.support.web import metric

MODELS = {
    family: (family, {"max_position_embeddings": 2048})
    for family in ("qwen3_5_moe_text", "gpt_oss", *RECENT)
    if family != "phimoe"  # Its tiny context is too short, and its attention is plain.
}
PLAIN = ["--workers", 1, "--threads", 1, "--no-prefix-cache", "--no-speculation"]
# Mostly "a" and at times "b", so that drafts are made, and are both right and wrong. The
# temperature keeps a model's own liking for either small.
REPETITIVE = {"temperature": 6, "seed": 3, "logit_bias": {97: 100, 98: 85}, **EXACT}
# As real templates do, it shows an earlier answer just as the model wrote it.
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}assistant:"


def two_turns(server):
    chat = [{"role": "user", "content": "Say it again and again. " * 20}]
    [first] = server.generate([chat], max_new_tokens=150, **REPETITIVE)
    chat += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "More."}]
    [second] = server.generate([chat], max_new_tokens=50, **REPETITIVE)
    return [bits([first]), bits([second])], first.usage.prompt_tokens + 150


@pytest.mark.parametrize("name", MODELS)
def test_a_second_turn_reuses_the_first_and_drafts_with_a_cold_runs_bits(tiny, name, tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    template = ["--chat-template", tmp_path / "chat.jinja"]
    with serve(tiny(name), *PLAIN, *template) as cold:
        expected, _ = two_turns(cold)
    with serve(tiny(name), "--workers", 1, *template) as server:
        answers, first_turn = two_turns(server)
        assert answers == expected
        assert metric(server, "amoeba_reused_tokens_total") > first_turn - 2 * 32
        accepted = metric(server, "amoeba_accepted_tokens_total")
        assert 0 < accepted < metric(server, "amoeba_drafted_tokens_total")


def test_a_window_gives_its_old_pages_back(tiny):
    # Its two layers have a page table each, and the prompt alone would fill both.
    with serve(
        tiny("gpt_oss"), "--workers", 1, "--kv-pages", 42, "--max-seq-length", 2048
    ) as server:
        [answer] = server.generate([[7] * 2000], max_new_tokens=40, **GREEDY, **EXACT)
        assert len(answer.token_ids) == 40
        assert server.status().preemptions == 0


def test_the_quantised_cache_has_bits_of_its_own_however_it_is_run(tiny_moe, plain_server):
    with serve(tiny_moe, *PLAIN, "--kv-type", "q8") as plain:
        expected = batch_bits(plain)
        scores = [
            [
                token.logprob
                for token in server.generate([PROMPTS[-1]], max_new_tokens=0, prompt_logprobs=True)[
                    0
                ].prompt_logprobs
            ]
            for server in (plain, plain_server)
        ]
    assert expected != batch_bits(plain_server)
    assert sum(scores[0]) == pytest.approx(sum(scores[1]), rel=0.005)
    flags = ["--workers", 2, "--expert-slots", 2, "--max-batch-tokens", 17, "--kv-pages", 8]
    with serve(tiny_moe, *flags, "--kv-type", "q8") as server:
        assert batch_bits(server) == expected


def test_a_worker_with_another_kv_type_is_refused(tiny_moe):
    env = {"AMOEBA_WORKER_TOKEN": "secret"}
    with serve(tiny_moe, "--workers", 1, env=env) as server:
        with (
            pytest.raises(RuntimeError, match="same --kv-type"),
            serve(tiny_moe, "--join", server.address, "--kv-type", "q8", env=env),
        ):
            pass
        wait_until(lambda: len(server.status().workers) == 1)
