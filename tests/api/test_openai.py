"""The OpenAI API and /generate, judged by the OpenAPI file, the official client and gRPC."""

import copy
import random

import openai
import pytest
import tokenizers

from tests.support.paths import needs_shared_data
from tests.support.streams import GREEDY, SEEDED
from tests.support.web import CHAT, COMPLETIONS, call, checked, openai_client, post, validate

pytestmark = needs_shared_data

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "歪 🦙"}]
# A random model's bytes are seldom UTF-8.
NOISE = {"ignore_eos": True, **SEEDED}
WITH_IDS = {"max_tokens": 40, "return_token_ids": True, **NOISE}
REQUESTS = {COMPLETIONS: {"prompt": "the weather"}, CHAT: {"messages": MESSAGES}}


def own(chunks, index=0):
    return [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]


def text_of(choice):
    if "text" in choice:
        return choice["text"]
    return choice.get("message", choice.get("delta")).get("content", "")


@pytest.mark.parametrize(
    "sampling",
    [
        GREEDY,
        SEEDED,
        {"seed": 3, "min_p": 0.05, "presence_penalty": 0.5, "frequency_penalty": 1},
        {"seed": 3, "logit_bias": {65: 8, 66: 7.5, 67: -100}},
    ],
)
def test_tokens_and_text_are_the_same_over_every_front(plain_server, sampling):
    sampling = {"ignore_eos": True, **sampling}
    prompts = ["the weather", [1, 2, 3], MESSAGES]
    results = plain_server.generate(prompts, max_new_tokens=40, **sampling)
    expected = [(list(result.token_ids), result.text) for result in results]

    def joined(parts):
        return [i for part in parts for i in part["token_ids"]], "".join(map(text_of, parts))

    for stream in (False, True):
        ask = {"max_tokens": 40, "return_token_ids": True, "stream": stream, **sampling}
        for prompt, wanted in zip(prompts, expected, strict=True):
            path, name = (CHAT, "messages") if prompt is MESSAGES else (COMPLETIONS, "prompt")
            reply = checked(plain_server, path, **{name: prompt}, **ask)
            assert joined(own(reply if stream else [reply])) == wanted

        params = {"max_new_tokens": 40, **sampling}
        ask = {"prompts": prompts[:2], "generation_params": params, "stream": stream}
        reply = post(plain_server, "/generate", **ask)
        parts = reply if stream else reply["results"]
        assert [joined([p for p in parts if p["index"] == i]) for i in (0, 1)] == expected[:2]


def test_logit_bias_forces_and_bans_tokens(plain_server):
    def tokens(bias):
        reply = post(plain_server, COMPLETIONS, prompt="a", logit_bias=bias, **WITH_IDS)
        return reply["choices"][0]["token_ids"]

    assert tokens({"65": 100}) == [65] * 40
    usual = set(tokens({}))
    assert usual.isdisjoint(tokens(dict.fromkeys(usual, -100)))


def test_each_prompt_has_n_choices_with_consecutive_seeds(plain_server):
    prompts = [[1, 2], [3, 4, 5]]
    reply = checked(plain_server, COMPLETIONS, prompt=prompts, n=3, **WITH_IDS)
    assert [choice["index"] for choice in reply["choices"]] == list(range(6))
    for index, choice in enumerate(reply["choices"]):
        params = {**NOISE, "seed": NOISE["seed"] + index % 3}
        [alone] = plain_server.generate([prompts[index // 3]], max_new_tokens=40, **params)
        assert choice["token_ids"] == alone.token_ids
    counts = {"prompt_tokens": 5, "completion_tokens": 240, "total_tokens": 245}
    assert reply["usage"] == {**counts, "prompt_tokens_details": {"cached_tokens": 0}}


@pytest.mark.parametrize("path", REQUESTS)
def test_usage_is_one_last_chunk_and_only_if_asked_for(plain_server, path):
    ask = {**REQUESTS[path], "n": 2, **WITH_IDS}
    whole = checked(plain_server, path, **ask)
    on, off = ({"stream": True, "stream_options": {"include_usage": x}} for x in (True, False))
    *chunks, last = checked(plain_server, path, **ask, **on)
    assert (last["choices"], last["usage"]) == ([], whole["usage"])
    assert all(chunk["choices"] and chunk["usage"] is None for chunk in chunks)
    assert len({chunk["id"] for chunk in [*chunks, last]}) == 1
    for index in (0, 1):
        *reasons, reason = (choice["finish_reason"] for choice in own(chunks, index))
        assert (set(reasons) - {None}, reason) == (set(), "length")
    chunks = checked(plain_server, path, **ask, **off)
    assert all(chunk["choices"] and "usage" not in chunk for chunk in chunks)


def test_defaults_are_those_of_the_specification(plain_server):
    usage = checked(plain_server, COMPLETIONS, prompt="a", ignore_eos=True)["usage"]
    assert usage["completion_tokens"] == 16
    ask = {"messages": [{"role": "user", "content": "x" * 950}], "ignore_eos": True, "seed": 1}
    reply = checked(plain_server, CHAT, **ask)
    assert reply["usage"]["total_tokens"] == plain_server.status().max_seq_length
    assert checked(plain_server, CHAT, **ask, temperature=1, top_p=1)["choices"] == reply["choices"]
    greedy = post(plain_server, CHAT, **ask, temperature=0)["choices"]
    assert post(plain_server, CHAT, **ask, top_p=0)["choices"] == greedy != reply["choices"]


def test_other_spellings_nulls_and_harmless_fields_change_nothing(plain_server):
    def answer(text, role="system", **fields):
        messages = [{"role": role, "content": "Be brief.", "name": None}]
        messages.append({"role": "user", "content": text})
        reply = checked(plain_server, CHAT, messages=messages, **{**WITH_IDS, **fields})
        return reply["choices"]

    expected = answer("one\ntwo")
    assert answer([{"type": "text", "text": text} for text in ("one", "two")]) == expected
    assert answer("one\ntwo", role="developer") == expected
    assert answer("one\ntwo", max_tokens=None, max_completion_tokens=40) == expected
    optional = (
        "audio frequency_penalty logit_bias logprobs model n stop stream stream_options tools"
    )
    assert answer("one\ntwo", **dict.fromkeys(optional.split())) == expected
    harmless = {"user": "u", "store": False, "metadata": {"a": "b"}, "parallel_tool_calls": True}
    harmless |= {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}}
    harmless |= {"reasoning_effort": "low", "modalities": ["text"], "service_tier": "auto"}
    assert answer("one\ntwo", **harmless) == expected
    assert answer("one\ntwo", seed=-2) == answer("one\ntwo", seed=2**64 - 2) != expected


def test_a_completion_takes_null_for_every_optional_field(plain_server):
    ask = {"prompt": "a", **WITH_IDS}
    optional = "best_of echo frequency_penalty logit_bias logprobs model n presence_penalty stop"
    nulls = dict.fromkeys([*optional.split(), "stream", "stream_options", "suffix", "user"])
    expected = checked(plain_server, COMPLETIONS, **ask)["choices"]
    assert checked(plain_server, COMPLETIONS, **ask, **nulls)["choices"] == expected


@pytest.mark.parametrize("stream", [False, True])
def test_echo_with_log_probabilities_covers_prompt_and_answer(plain_server, stream):
    prompt = "the歪 end"
    ask = {"logprobs": 2, "logit_bias": {"65": 100}, **GREEDY}
    [exact] = plain_server.generate(
        [prompt], max_new_tokens=3, prompt_logprobs=True, **{**ask, "logit_bias": {65: 100}}
    )
    reply = checked(
        plain_server, COMPLETIONS, prompt=prompt, echo=True, max_tokens=3, stream=stream, **ask
    )
    parts = own(reply if stream else [reply])
    lists = {name: [x for p in parts for x in p["logprobs"][name]] for name in parts[0]["logprobs"]}
    assert "".join(map(text_of, parts)) == prompt + "AAA"
    assert lists["tokens"] == ["the", r"bytes:\xe6", r"bytes:\xad", r"bytes:\xaa", *" endAAA"]
    assert lists["text_offset"] == [0, 3, 3, 3, 4, 5, 6, 7, 8, 9, 10]
    scored = [*exact.prompt_logprobs, *exact.logprobs]
    assert lists["token_logprobs"] == [None, *(token.logprob for token in scored)]
    for top, token in zip(lists["top_logprobs"][1:], scored, strict=True):
        assert len(top) == len({token.id, *(other.id for other in token.alternatives)})
        assert max(top.values()) == token.alternatives[0].logprob


def test_echo_alone_scores_token_ids(plain_server):
    ask = {"prompt": [list(b"abc"), [100]], "echo": True, "max_tokens": 0, "logprobs": 0}
    choices = checked(plain_server, COMPLETIONS, **ask)["choices"]
    assert [choice["text"] for choice in choices] == ["abc", "d"]
    assert [choice["logprobs"]["tokens"] for choice in choices] == [["a", "b", "c"], ["d"]]


def test_chat_log_probabilities_keep_bytes_that_are_not_utf8(plain_server):
    [exact] = plain_server.generate([MESSAGES], max_new_tokens=40, logprobs=3, **NOISE)
    ask = {"messages": MESSAGES, "logprobs": True, "top_logprobs": 3, **WITH_IDS}
    [choice] = checked(plain_server, CHAT, **ask)["choices"]
    assert "\ufffd" in text_of(choice)

    def described(token):
        return {"token": token.text, "logprob": token.logprob, "bytes": list(token.raw)}

    expected = [
        {**described(token), "top_logprobs": [described(other) for other in token.alternatives]}
        for token in exact.logprobs
    ]
    assert choice["logprobs"]["content"] == expected
    chunks = own(checked(plain_server, CHAT, stream=True, **ask))
    assert [entry for chunk in chunks for entry in chunk["logprobs"]["content"]] == expected


def test_stops_and_metadata(plain_server):
    [free] = plain_server.generate(["a"], max_new_tokens=40, **NOISE)
    stop, token = free.text[20:24], free.token_ids[10]
    for stops in (stop, ["never", stop]):
        [choice] = checked(plain_server, COMPLETIONS, prompt="a", stop=stops, **WITH_IDS)["choices"]
        assert (choice["text"], choice["finish_reason"]) == (free.text.split(stop)[0], "stop")

    def generate(**params):
        params = {"max_new_tokens": 40, **NOISE, **params}
        return post(plain_server, "/generate", prompts=["a"], generation_params=params)["results"][
            0
        ]

    assert generate(stop_strs=[stop]).keys() == {"index", "text", "token_ids"}
    assert generate(stop_strs=[stop])["text"] == free.text.split(stop)[0]
    result = generate(stop_tokens=[token], return_metadata=True)
    counts = (result["prompt_tokens"], result["completion_tokens"])
    assert (result["finish_reason"], counts) == ("stop", (1, list(free.token_ids).index(token) + 1))
    forced = {"max_new_tokens": 1, "logit_bias": {"261": 100}}
    assert generate(**forced)["text"] == ""
    assert generate(**forced, skip_special_tokens=False)["text"] == "<|begin|>"


def test_tokenize_gives_the_ids_of_tokenizers(plain_server, tiny_moe):
    tokenizer = tokenizers.Tokenizer.from_file(str(tiny_moe / "tokenizer.json"))
    for text in ("the weather 🦙", "", "longer than the context " * 5000):
        ids = tokenizer.encode(text).ids
        expected = {"count": len(ids), "max_model_len": 1024, "tokens": ids}
        assert post(plain_server, "/tokenize", prompt=text) == expected
    chat = "<|begin|>system: Be brief.<|end|>user: 歪 🦙<|end|>assistant:"
    assert (
        post(plain_server, "/tokenize", messages=MESSAGES)["tokens"] == tokenizer.encode(chat).ids
    )


def test_the_model_is_served_under_the_name_that_it_was_given_by(plain_server, tiny_moe):
    validate(call(plain_server.url, "/v1/models")[1], "ListModelsResponse")
    client = openai_client(plain_server)
    assert [model.id for model in client.models.list()] == [str(tiny_moe)]
    assert client.models.retrieve(str(tiny_moe)).id == str(tiny_moe)
    assert client.completions.create(model=str(tiny_moe), prompt="a").model == str(tiny_moe)
    with pytest.raises(openai.NotFoundError, match="gpt-4") as failure:
        client.chat.completions.create(model="gpt-4", messages=MESSAGES)
    assert (failure.value.param, failure.value.code) == ("model", "model_not_found")


def test_prompts_around_the_limit(plain_server):
    limit = plain_server.status().max_seq_length
    reply = checked(plain_server, COMPLETIONS, prompt=[5] * (limit - 1), ignore_eos=True)
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["total_tokens"]) == (limit - 1, limit)
    for size in (limit, limit + 1):
        status, reply = call(plain_server.url, COMPLETIONS, {"prompt": ["a", "x" * size]})
        assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")
        assert f"has {size} tokens, but the limit is {limit}" in reply["error"]["message"]


TOOL = {"type": "function", "function": {"name": "f"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": {}}},
            "response_format.json_schema.schema",
        ),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools[0].type"),
        (CHAT, {"tools": [TOOL]}, "tools"),
        (CHAT, {"functions": [{"name": "f"}]}, "functions"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": ["Hi"]}, "messages[0]"),
        (CHAT, {"messages": [{"role": "wizard", "content": ""}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0].type"),
        (CHAT, {"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs.messages"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"max_completion_tokens": 0}, "max_completion_tokens"),
        (CHAT, {"typical_p": 0.9}, "typical_p"),
        (CHAT, {"samplers": ["temperature", "top_k"]}, "samplers"),
        (CHAT, {"echo": True}, "echo"),
        (CHAT, {"cache_salt": ""}, "cache_salt"),
        (CHAT, {"cache_salt": "s" * 1025}, "cache_salt"),
        (CHAT, {"min_tokens": 3, "max_tokens": 2}, "min_tokens"),
        (CHAT, {"prompt_logprobs": 1, "stream": True}, "prompt_logprobs"),
        (COMPLETIONS, {"truncate_prompt_tokens": 1}, "truncate_prompt_tokens"),
        (COMPLETIONS, {"logit_bias": [[1]]}, "logit_bias[0]"),
        ("/generate", {"prompts": "a", "cache_salt": "s"}, "cache_salt"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt"),
        (COMPLETIONS, {"prompt": [2**40]}, "prompt"),
        (COMPLETIONS, {"prompt": ["a", None]}, "prompt[1]"),
        (COMPLETIONS, {"suffix": "b"}, "suffix"),
        (COMPLETIONS, {"best_of": 2}, "best_of"),
        (COMPLETIONS, {"n": 0}, "n"),
        (COMPLETIONS, {"max_tokens": 1.5}, "max_tokens"),
        (COMPLETIONS, {"stream": "yes"}, "stream"),
        (COMPLETIONS, {"temperature": 2.1}, "temperature"),
        (COMPLETIONS, {"temperature": -1}, "temperature"),
        (COMPLETIONS, {"presence_penalty": 1e300}, "presence_penalty"),
        (COMPLETIONS, {"logit_bias": {"a": 1}}, "logit_bias"),
        (COMPLETIONS, {"logit_bias": {"1": 101}}, "logit_bias"),
        (COMPLETIONS, {"logit_bias": {"263": 1}}, "logit_bias"),
        ("/generate", {}, "prompts"),
        (
            "/generate",
            {"prompts": "a", "generation_params": {"beams": 2}},
            "generation_params.beams",
        ),
        ("/tokenize", {"prompt": 1}, "prompt"),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_it(plain_server, path, fields, param):
    status, reply = call(plain_server.url, path, {**REQUESTS.get(path, {}), **fields})
    validate(reply, "ErrorResponse")
    assert (status, reply["error"]["param"]) == (400, param)
    assert reply["error"]["message"].startswith(param)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (COMPLETIONS, b"", 400, "not valid JSON"),
        (COMPLETIONS, b'{\n"prompt": "a",}', 400, "line 2"),
        (COMPLETIONS, b'{"prompt": "\xff"}', 400, "UTF-8"),
        (COMPLETIONS, b'{"prompt": "\\ud800"}', 400, "surrogate"),
        (COMPLETIONS, b"[]", 400, "must be a JSON object"),
        (COMPLETIONS, None, 405, "takes POST"),
        ("/health", b"{}", 405, "takes GET"),
        ("/v1/embeddings", b"{}", 404, "/v1/chat/completions"),
        ("/%ff", None, 404, "\ufffd"),
    ],
)
def test_other_mistakes_get_the_error_body_too(plain_server, path, body, status, cause):
    got, reply = call(plain_server.url, path, body)
    validate(reply, "ErrorResponse")
    assert got == status
    assert cause in reply["error"]["message"]


def test_any_value_in_any_place_gives_an_answer_or_a_clear_refusal(plain_server):
    turn = {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}],
    }
    parts = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    common = {"n": 1, "seed": 1, "stop": ["z"], "logit_bias": {"1": 1}, "top_k": 3, "top_p": 1}
    common |= {"stream_options": {"include_usage": True}, "stop_token_ids": [1]}
    chat = {"messages": [parts, turn], "tools": [TOOL], "tool_choice": "none"}
    chat |= {"chat_template_kwargs": {"a": 1}, "response_format": {"type": "text"}}
    requests = {CHAT: chat, COMPLETIONS: {"prompt": ["a", [1, 2]], "echo": True, "logprobs": 1}}
    values = [None, True, -1, 0, 2, 0.5, 2**63, 1e300, "", "\0", [], [[]], [None], {}, {"": {}}]

    def places(node):
        if isinstance(node, dict | list):
            for key in node if isinstance(node, dict) else range(len(node)):
                yield node, key
                yield from places(node[key])

    chance, statuses = random.Random(0), []
    for path in chance.choices(list(requests), k=400):
        body = copy.deepcopy(common | requests[path])
        node, key = chance.choice(list(places(body)))
        node[key] = chance.choice(values)
        status, reply = call(plain_server.url, path, {**body, "max_tokens": 1})
        assert status == 200 or (status == 400 and reply["error"]["message"]), (body, reply)
        statuses.append(status)
    assert 50 < statuses.count(200) < 350


def test_a_body_from_a_file_may_have_a_byte_order_mark_and_crlf(plain_server):
    body = b'\xef\xbb\xbf{\r\n"prompt": "a"\r\n}\r\n'
    assert call(plain_server.url, "/tokenize", body)[1]["tokens"] == [97]
