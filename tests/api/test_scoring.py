"""What evaluation needs: scores that reuse prefixes, and the way back from tokens to text."""

import random

import pytest

from tests.support.server import serve
from tests.support.web import COMPLETIONS, call, post

MODELS = {name: (name, {"max_position_embeddings": 1024}) for name in ("mixtral", "qwen3_next")}
CONTEXT = random.Random(1).choices(range(256), k=256)
# The first differ right at the end of a page, whose last row scores that token.
PROMPTS = [[*CONTEXT, *ending] for ending in ([1, 2], [3, 4], [1, 5, 6], [7] * 40)]


def score(server, prompts, alternatives, **fields):
    ask = {"prompt": prompts, "echo": True, "logprobs": alternatives, "max_tokens": 0, **fields}
    reply = post(server, COMPLETIONS, **ask)
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return [choice["logprobs"] for choice in reply["choices"]], cached


@pytest.mark.parametrize("name", MODELS)
def test_a_shared_context_is_computed_once_and_scores_the_same(tiny, name):
    with serve(tiny(name), "--workers", 1, "--threads", 1) as server:
        for alternatives in (1, 3, 2):
            expected, _ = score(server, PROMPTS, alternatives, cache_prompt=False)
            scores, cached = score(server, PROMPTS, alternatives)
            assert scores == expected
            # Scores with fewer alternatives are of no use.
            assert cached >= (4 if alternatives == 2 else 3) * (len(CONTEXT) - 32)
        assert score(server, PROMPTS[:1], 1, cache_salt="other")[1] == 0


def test_detokenize_undoes_tokenize(plain_server):
    text = "the 歪 <|end|>"
    tokens = post(plain_server, "/tokenize", prompt=text, add_special_tokens=False)["tokens"]
    assert post(plain_server, "/detokenize", tokens=tokens)["prompt"] == text
    assert post(plain_server, "/detokenize", tokens=[0xE6])["prompt"] == "\ufffd"
    status, reply = call(plain_server.url, "/detokenize", {"tokens": [10**6]})
    assert (status, reply["error"]["param"]) == (400, "tokens")
    assert call(plain_server.url, "/tokenizer_info")[1]["eos_token"] == "<|end|>"
