"""The public gRPC API, through real processes."""

import math

import grpc
import pytest
import torch
import transformers

from tests.checkpoints import load_reference
from tests.support.server import serve, wait_until
from tests.support.streams import GREEDY, SEEDED
from tools.serving import Connection

STOP, LENGTH = 1, 2
# The KV cache holds half-precision numbers.
TOLERANCE = 0.02
# A random model's bytes are seldom UTF-8.
NOISE = {"max_new_tokens": 200, "ignore_eos": True, **SEEDED}


@pytest.fixture(scope="module")
def tokenizer(tiny_moe):
    return transformers.AutoTokenizer.from_pretrained(tiny_moe)


def refusal(call, *arguments, code=grpc.StatusCode.INVALID_ARGUMENT, **options):
    with pytest.raises(grpc.RpcError) as failure:
        call(*arguments, **options)
    assert failure.value.code() == code
    return failure.value.details()


def test_streamed_parts_add_up_to_the_unary_answers(plain_server):
    prompts = ["the weather", [1, 2, 3], [{"role": "user", "content": "歪 🦙"}]]
    parts = list(plain_server.stream(prompts, **NOISE))
    for index, whole in enumerate(plain_server.generate(prompts, **NOISE)):
        own = [part for part in parts if part.prompt_index == index]
        assert whole.prompt_index == index
        assert "".join(part.text for part in own) == whole.text
        assert [token for part in own for token in part.token_ids] == whole.token_ids
        assert [part.finish_reason for part in own] == [0] * (len(own) - 1) + [LENGTH]
        assert own[-1].usage.completion_tokens == whole.usage.completion_tokens == 200
        assert whole.usage.seconds_to_first_token > 0
        assert whole.usage.decode_tokens_per_second > 0


def test_text_and_chat_prompts_are_the_ids_of_transformers(plain_server, tokenizer):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "the end?"}]
    chat_ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    for prompt, ids in [(chat, chat_ids), ("in the rain", tokenizer.encode("in the rain"))]:
        given, expected = plain_server.generate([prompt, ids], logits_digests=True, **NOISE)
        assert given.usage.prompt_tokens == len(ids)
        assert given.logits_digests == expected.logits_digests


def test_bytes_that_are_not_utf8_become_replacement_characters(plain_server, tokenizer):
    [answer] = plain_server.generate(["a"], logprobs=1, skip_special_tokens=False, **NOISE)
    assert "\ufffd" in answer.text
    assert answer.text == tokenizer.decode(list(answer.token_ids))
    assert answer.text == b"".join(token.raw for token in answer.logprobs).decode(errors="replace")
    assert all(token.text == token.raw.decode(errors="replace") for token in answer.logprobs)


def test_log_probabilities_are_those_of_transformers(plain_server, tiny_moe):
    prompt = list(b"Some prompt")
    [answer] = plain_server.generate(
        [prompt], max_new_tokens=8, ignore_eos=True, logprobs=3, prompt_logprobs=True, **SEEDED
    )
    ids = prompt + list(answer.token_ids)
    expected = load_reference(tiny_moe)(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    scored = [*answer.prompt_logprobs, *answer.logprobs]
    assert [token.id for token in scored] == ids[1:]
    for token, row in zip(scored, expected, strict=True):
        assert token.logprob == pytest.approx(row[token.id].item(), abs=TOLERANCE)
        best = [alternative.logprob for alternative in token.alternatives]
        assert best == pytest.approx(row.topk(3).values.tolist(), abs=TOLERANCE)


def test_a_stop_token_is_listed_but_is_no_text(plain_server, tokenizer):
    tokens = list(plain_server.generate(["a"], **NOISE)[0].token_ids)
    end = tokens.index(tokens[30])
    [answer] = plain_server.generate(["a"], stop_token_ids=[tokens[30]], **NOISE)
    assert (answer.finish_reason, answer.token_ids) == (STOP, tokens[: end + 1])
    assert answer.text == tokenizer.decode(tokens[:end], skip_special_tokens=True)


def test_the_end_token_stops_unless_it_is_ignored(plain_server, tokenizer):
    flat = {"temperature": 100, "seed": 1}
    [endless] = plain_server.generate(["a"], ignore_eos=True, **flat)
    [answer] = plain_server.generate(["a"], **flat)
    end = list(endless.token_ids).index(tokenizer.eos_token_id)
    assert (answer.finish_reason, answer.token_ids) == (STOP, endless.token_ids[: end + 1])
    assert (endless.finish_reason, len(endless.token_ids)) == (LENGTH, 1023)


def test_no_part_of_a_stop_string_is_sent_and_a_near_miss_is_flushed(plain_server):
    text = plain_server.generate(["a"], **NOISE)[0].text
    stop = text[40:46]
    parts = list(plain_server.stream(["a"], stop_strings=["never", stop], **NOISE))
    assert "".join(part.text for part in parts) == text[: text.index(stop)]
    assert parts[-1].finish_reason == STOP

    parts = list(plain_server.stream(["a"], stop_strings=[text[-4:] + "more"], **NOISE))
    assert "".join(part.text for part in parts) == text
    assert parts[-1].finish_reason == LENGTH


def test_prompts_around_the_limit(plain_server):
    limit = plain_server.status().max_seq_length
    [answer] = plain_server.generate([[5] * (limit - 1)], **NOISE)
    assert (answer.usage.prompt_tokens, len(answer.token_ids)) == (limit - 1, 1)
    assert answer.finish_reason == LENGTH
    for size in (limit, limit + 1):
        message = refusal(plain_server.generate, [[5] * size])
        assert f"has {size} tokens" in message
        assert f"limit is {limit}" in message


@pytest.mark.parametrize(
    ("prompts", "params", "named"),
    [
        ([], {}, "0 prompts"),
        ([""], {}, "empty"),
        (["fine", [263]], {}, "263"),
        ([[-1]], {}, "-1"),
        (["a"], {"temperature": math.nan}, "temperature"),
        (["a"], {"top_p": 0}, "top_p"),
        (["a"], {"max_new_tokens": -1}, "max_new_tokens"),
        (["a"], {"logprobs": 21}, "logprobs"),
    ],
)
def test_a_bad_request_is_refused_by_name(plain_server, prompts, params, named):
    assert named in refusal(plain_server.generate, prompts, **params)
    assert named in refusal(list, plain_server.stream(prompts, **params))


def test_clients_that_leave_free_their_pages_and_leases(plain_server):
    for i in range(100):
        stream = plain_server.stream([[i] * (1 + 5 * i)] * 2, ignore_eos=True, **GREEDY)
        if i % 2:
            next(stream)
        stream.cancel()

    def idle():
        status = plain_server.status()
        [worker] = status.workers
        held = [worker.kv_pages_used, worker.cache.leased]
        return [status.running_sequences, status.queued_sequences, *held] == [0] * 4

    wait_until(idle)


def check_health(connection):
    # An empty HealthCheckRequest asks about the whole server; the reply is field 1, SERVING.
    assert connection.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


def test_reflection_lists_the_service(plain_server):
    method = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    list_services = b"\x3a\x00"  # Field 7 of ServerReflectionRequest, empty.
    [reply] = plain_server.channel.stream_stream(method)(iter([list_services]))
    assert b"amoeba.v1.Inference" in reply


def test_an_api_key_guards_all_but_health(tiny_moe):
    with serve(tiny_moe, api_key="sesame") as server:
        assert server.generate(["a"], max_new_tokens=1)[0].usage.completion_tokens == 1
        denied = {"code": grpc.StatusCode.UNAUTHENTICATED}
        for key in ("", "sesam", "sesame2"):
            stranger = Connection(server.address, key)
            assert "key" in refusal(stranger.generate, ["a"], **denied)
            assert "key" in refusal(list, stranger.stream(["a"]), **denied)
            assert "key" in refusal(stranger.status, **denied)
            check_health(stranger)
