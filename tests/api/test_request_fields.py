"""The fields of llama.cpp's and vLLM's clients, and what such clients look for in a reply."""

import random

import pytest

from tests.support.paths import needs_shared_data
from tests.support.server import serve
from tests.support.web import CHAT, COMPLETIONS, call, checked, post

pytestmark = needs_shared_data

REQUESTS = {
    COMPLETIONS: {"prompt": "the weather"},
    CHAT: {"messages": [{"role": "user", "content": "Hi"}]},
}
GREEDY = {"temperature": 0, "max_tokens": 24, "return_token_ids": True}
A, B, END = 65, 66, 262


def choice(server, path=COMPLETIONS, **fields):
    return checked(server, path, **{**REQUESTS[path], **GREEDY, **fields})["choices"][0]


@pytest.fixture(scope="module")
def caching_server(tiny_moe):
    with serve(tiny_moe, "--workers", 1, "--threads", 1) as server:
        yield server


@pytest.mark.parametrize("path", REQUESTS)
def test_fields_that_ask_for_nothing_are_ignored(plain_server, path):
    fields = {"made_up": {"a": 1}, "id_slot": -1, "priority": 0, "timings_per_token": True}
    fields |= {"typical_p": 1.0, "mirostat": 0, "mirostat_tau": 5, "dry_multiplier": 0}
    fields |= {"grammar": "", "bad_words": [], "use_beam_search": False, "best_of": 1}
    fields |= {"repeat_penalty": 1, "repeat_last_n": 64, "echo": False, "cache_prompt": True}
    fields |= {"samplers": ["dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]}
    fields |= {"stream_options": {"continuous_usage_stats": False}}
    assert choice(plain_server, path, **fields) == choice(plain_server, path)


@pytest.mark.parametrize("path", REQUESTS)
def test_other_names_for_lengths_penalties_and_biases(plain_server, path):
    def tokens(**fields):
        return choice(plain_server, path, **{"ignore_eos": True, **fields})["token_ids"]

    assert tokens(repeat_penalty=3) == tokens(repetition_penalty=3) != tokens()
    assert tokens(max_tokens=None, n_predict=5) == tokens()[:5]
    assert tokens(logit_bias=[[A, 100], [B, False]]) == [A] * 24
    assert tokens(seed=-1, temperature=2) != tokens(seed=-1, temperature=2)
    reply = post(plain_server, path, **REQUESTS[path], max_tokens=-1, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == plain_server.status().max_seq_length


def test_min_tokens_holds_back_every_kind_of_stop(caching_server):
    ending = {"logit_bias": {END: 100, A: 50}}
    assert choice(caching_server, **ending)["token_ids"] == [END]
    assert choice(caching_server, **ending, min_tokens=3)["token_ids"] == [A, A, A, END]
    ask = {"logit_bias": {B: 100, A: 50}, "stop_token_ids": [B]}
    assert choice(caching_server, **ask, min_tokens=2)["token_ids"] == [A, A, B]
    # As in vLLM, the stop string must end after that many tokens.
    held = choice(caching_server, logit_bias={A: 100}, stop="AA", min_tokens=4)
    assert (held["text"], held["token_ids"]) == ("AAA", [A] * 5)
    [answer] = caching_server.generate(["a"], temperature=0, min_new_tokens=2, **ending)
    assert answer.token_ids == [A, A, END]


def test_the_stop_can_stay_in_the_text(plain_server):
    ask = {"logit_bias": {A: 100}, "include_stop_str_in_output": True}
    assert choice(plain_server, **ask, stop="AAA")["text"] == "AAA"
    assert choice(plain_server, **ask, stop_token_ids=[A])["text"] == "A"


@pytest.mark.parametrize("path", REQUESTS)
def test_prompt_logprobs_have_the_form_of_vllm(plain_server, path):
    [prompt] = REQUESTS[path].values()
    [exact] = plain_server.generate([prompt], max_new_tokens=0, prompt_logprobs=True, logprobs=2)
    reply = checked(plain_server, path, **REQUESTS[path], **GREEDY, prompt_logprobs=2)
    assert reply["choices"][0]["logprobs"] is None
    first, *entries = (reply if path == CHAT else reply["choices"][0])["prompt_logprobs"]
    assert first is None
    for entry, token in zip(entries, exact.prompt_logprobs, strict=True):
        assert entry == {
            str(each.id): {"logprob": each.logprob, "rank": rank, "decoded_token": each.text}
            for rank, each in [(None, token), *enumerate(token.alternatives, 1)]
        }


def test_byte_tokens_have_distinct_keys(plain_server):
    prompt = "日本🦒 é"
    [exact] = plain_server.generate([prompt], max_new_tokens=0, prompt_logprobs=True, logprobs=5)
    ask = {"prompt": prompt, "echo": True, "max_tokens": 0, "logprobs": 5}
    lists = choice(plain_server, **ask)["logprobs"]
    assert lists["tokens"][:3] == [r"bytes:\xe6", r"bytes:\x97", r"bytes:\xa5"]

    def key(token):
        return rf"bytes:\x{token.raw.hex()}" if token.text == "\ufffd" else token.text

    assert lists["top_logprobs"][1:] == [
        {key(each): each.logprob for each in [token, *token.alternatives]}
        for token in exact.prompt_logprobs
    ]
    by_id = choice(plain_server, **ask, return_tokens_as_token_ids=True)["logprobs"]
    assert by_id["tokens"] == [f"token_id:{byte}" for byte in prompt.encode()]


def cached_over_each_front(server):
    """Functions that send a prompt of token ids, and give how many of them were cached."""

    def openai(prompt, **fields):
        usage = checked(server, COMPLETIONS, prompt=prompt, max_tokens=1, n=2, **fields)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    def native(prompt, **fields):
        params = {"max_new_tokens": 1, "return_metadata": True, **fields}
        reply = post(server, "/generate", prompts=[prompt], generation_params=params)
        return reply["results"][0]["cached_tokens"]

    def grpc(prompt, **fields):
        return server.generate([prompt], max_new_tokens=1, **fields)[0].usage.cached_tokens

    return openai, native, grpc


def test_usage_counts_the_cached_tokens(caching_server):
    for seed, cached in enumerate(cached_over_each_front(caching_server)):
        prompt = random.Random(seed).choices(range(256), k=100)
        assert [cached(prompt[:70]), cached(prompt), cached(prompt)] == [0, 64, 96]


def test_a_salt_keeps_prefixes_apart_and_caching_can_be_turned_off(caching_server):
    for seed, cached in enumerate(cached_over_each_front(caching_server), 10):
        prompt = random.Random(seed).choices(range(256), k=100)
        assert cached(prompt, cache_prompt=False) == 0
        for scope in ({}, {"cache_salt": "a"}, {"cache_salt": "b"}, {"cache_salt": "0:a"}):
            assert [cached(prompt, **scope), cached(prompt, **scope)] == [0, 96]
        assert cached(prompt, cache_prompt=False) == 0


@pytest.mark.parametrize("size", [1024, 200_000, 1_100_000, 4_200_000])
def test_clients_can_tell_that_a_prompt_is_too_long(plain_server, size):
    text = "x" * size
    for path, body in [
        (COMPLETIONS, {"prompt": text}),
        (COMPLETIONS, {"prompt": ["a", text], "echo": True, "logprobs": 1}),
        (CHAT, {"messages": [{"role": "user", "content": text}], "stream": True}),
        ("/generate", {"prompts": [text]}),
        (COMPLETIONS, {"prompt": [5] * (size // 2 + 512)}),
    ]:
        status, reply = call(plain_server.url, path, body)
        assert (status, reply["error"]["code"]) == (
            413 if size > 4 << 20 else 400,
            "context_length_exceeded",
        )
        # LiteLLM looks for these words.
        assert "This model's maximum context length is 1024 tokens" in reply["error"]["message"]
