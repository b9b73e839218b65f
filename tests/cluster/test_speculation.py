"""Speculation saves steps and changes nothing that a client sees."""

import pytest

from tests.support.server import serve
from tests.support.streams import EXACT, GREEDY, SEEDED
from tests.support.web import metric

# Mostly "a" and at times "b", so that guesses are made, and are both right and wrong.
BIAS = {"logit_bias": {97: 30, 98: 27.5}}
PARAMS = {
    "greedy": GREEDY,
    "sampled": {**SEEDED, **BIAS},
    "penalised": {**GREEDY, **BIAS, "frequency_penalty": 0.1, "presence_penalty": 0.5},
    "scored": {**SEEDED, **BIAS, "logprobs": 3, "prompt_logprobs": True},
    "stopped": {**GREEDY, **BIAS, "stop_strings": ["a" * 21]},
}


@pytest.mark.parametrize("workers", [1, 2])
def test_answers_equal_those_without_it(tiny_moe, plain_server, workers):
    def answers(server, params):
        generations = server.generate(["a" * 40, "ab" * 9], max_new_tokens=100, **params, **EXACT)
        for generation in generations:
            generation.usage.ClearField("seconds_to_first_token")
            generation.usage.ClearField("decode_tokens_per_second")
            generation.usage.ClearField("cached_tokens")  # The plain server caches none.
        return generations

    with serve(tiny_moe, "--workers", workers, "--threads", 1) as server:
        for name, params in PARAMS.items():
            assert answers(server, params) == answers(plain_server, params), name
        accepted = metric(server, "amoeba_accepted_tokens_total")
        assert 0 < accepted <= metric(server, "amoeba_drafted_tokens_total")
    assert metric(plain_server, "amoeba_drafted_tokens_total") == 0
