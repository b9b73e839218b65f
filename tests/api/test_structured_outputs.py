"""Answers that are held to a schema, a regular expression, a choice or a grammar."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import jsonschema
import psutil
import pydantic
import pytest

from tests.checkpoints.parrot import Parrot
from tests.support.paths import REAL_MOE, needs_shared_data, real_model
from tests.support.server import children, ready_workers, serve, wait_until
from tests.support.streams import PROMPTS, bits
from tests.support.web import CHAT, COMPLETIONS, call, checked, metric, openai_client, post

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 6}, "age": {"enum": [1, 2]}},
    "required": ["name", "age"],
}
HI = [{"role": "user", "content": "Hi"}]
LONG = {"regex": "([a-f]{3} [0-9]\n){40}"}


def fits_schema(text):
    return jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(text))


@pytest.mark.parametrize(
    ("fields", "fits"),
    [
        (
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "p", "schema": SCHEMA},
                }
            },
            fits_schema,
        ),
        ({"structured_outputs": {"json": SCHEMA}}, fits_schema),
        ({"guided_json": json.dumps(SCHEMA)}, fits_schema),
        ({"json_schema": SCHEMA}, fits_schema),
        (
            {"response_format": {"type": "json_object"}, "logit_bias": {ord("}"): 100}},
            lambda text: json.loads(text) == {},
        ),
        ({"structured_outputs": {"regex": r" \d{3}歪"}}, re.compile(r" \d{3}歪").fullmatch),
        ({"guided_choice": ['a"b', "x\n|y"]}, lambda text: text in ('a"b', "x\n|y")),
        ({"grammar": 'root ::= "(" [a-c]{2} ")"'}, re.compile(r"\([a-c]{2}\)").fullmatch),
        (
            {"structured_outputs": {"grammar": 'start: "a" N\nN: /[0-9]/'}},
            re.compile(r"a\d").fullmatch,
        ),
    ],
)
def test_each_spelling_holds_every_choice(plain_server, fields, fits):
    ask = {"temperature": 1.5, "seed": 1, "n": 3, "max_tokens": 300, "ignore_eos": True, **fields}
    for choice in post(plain_server, CHAT, messages=HI, **ask)["choices"]:
        assert choice["finish_reason"] == "stop"
        assert fits(choice["message"]["content"])
    assert all(
        fits(c["text"]) for c in post(plain_server, COMPLETIONS, prompt="a", **ask)["choices"]
    )


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"guided_json": {"type": "array", "uniqueItems": True}}, "guided_json", "uniqueItems"),
        ({"guided_json": "{"}, "guided_json", "no JSON Schema"),
        ({"guided_regex": "(a"}, "guided_regex", "not closed"),
        ({"guided_choice": []}, "guided_choice", "0 choices"),
        ({"guided_grammar": "root ::= missing"}, "guided_grammar", "missing"),
        ({"guided_grammar": "root ::= " + "(" * 200_000}, "guided_grammar", ""),
        ({"guided_regex": "a" * (2**20 + 1)}, "guided_regex", "limit"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice", "only one"),
        (
            {"structured_outputs": {"structural_tag": "{}"}},
            "structured_outputs.structural_tag",
            "not supported",
        ),
    ],
)
def test_a_bad_form_is_named(plain_server, fields, param, words):
    status, reply = call(plain_server.url, CHAT, {"messages": HI, **fields})
    assert (status, reply["error"]["param"]) == (400, param)
    assert words in reply["error"]["message"]


@pytest.mark.parametrize("first", [0xC0, 0xE0, 0xED, 0xF0, 0xF4])
@pytest.mark.parametrize("following", [0x80, 0xBF])
def test_a_character_is_always_utf_8(plain_server, first, following):
    ask = {"logit_bias": {first: 100, following: 60}, "temperature": 0, "guided_regex": "[^a]"}
    [character] = post(plain_server, COMPLETIONS, prompt="a", **ask)["choices"][0]["text"]
    assert character != "\ufffd"


def test_grpc_refuses_a_bad_form(plain_server):
    with pytest.raises(grpc.RpcError, match=r"structured_outputs\.regex") as error:
        plain_server.generate(["a"], structured_outputs={"regex": "["})
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    "sampling", [{"temperature": 0}, {"temperature": 1.2, "top_k": 4, "seed": 3}]
)
def test_the_bits_are_the_same_alone_in_a_batch_with_drafts_and_after_a_death(
    tiny_moe, plain_server, sampling
):
    ask = {"structured_outputs": LONG, "logits_digests": True, **sampling}
    alone = [bits(plain_server.generate([prompt], **ask)) for prompt in PROMPTS]
    with serve(tiny_moe, "--workers", 2, "--threads", 1) as server:
        assert [bits([each]) for each in server.generate(PROMPTS, **ask)] == alone
        if not sampling["temperature"]:
            assert metric(server, "amoeba_accepted_tokens_total") > 0
        victim = psutil.Process(ready_workers(server, 2)[0].pid)
        stream = server.stream(PROMPTS, **ask)
        parts = [next(stream)]
        victim.suspend()
        assert server.status().running_sequences > 0
        victim.send_signal(signal.SIGKILL)
        parts += stream
        assert [bits(p for p in parts if p.prompt_index == i) for i in range(len(PROMPTS))] == alone


def test_others_go_on_while_a_grammar_compiles_and_its_crash_is_a_400(plain_server):
    [coordinator] = children(plain_server, "coordinator")
    slow = {"messages": HI, "guided_regex": "(.?){120}" * 3}
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(call, plain_server.url, CHAT, slow)
        [compiler] = wait_until(coordinator.children)
        compiler.suspend()
        [choice] = post(plain_server, CHAT, messages=HI, guided_choice=["meanwhile"])["choices"]
        assert choice["message"]["content"] == "meanwhile"
        compiler.send_signal(signal.SIGKILL)
        status, reply = answer.result()
    assert (status, reply["error"]["param"]) == (400, "guided_regex")


@needs_shared_data
def test_reasoning_is_free_and_a_call_can_be_forced(tmp_path):
    pieces = ["<think>", "No JSON here.", "</think>", "Nor here."]
    parrot = Parrot(tmp_path, pieces)
    tools = [
        {"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in "fg"
    ]
    with parrot.serve("hf/qwen3") as server:

        def ask(**fields):
            return checked(server, CHAT, messages=HI, **parrot.script(pieces), **fields)["choices"][
                0
            ]

        message = ask(guided_choice=["yes"])["message"]
        assert (message["reasoning_content"], message["content"]) == ("No JSON here.", "yes")
        assert ask(tools=tools)["message"]["content"] == "Nor here."
        for choice, names in (("required", "fg"), (tools[1], "g")):
            forced = ask(tools=tools, tool_choice=choice, parallel_tool_calls=False)
            [function] = [each["function"] for each in forced["message"]["tool_calls"]]
            assert forced["finish_reason"] == "tool_calls"
            assert forced["message"]["reasoning_content"] == "No JSON here."
            assert function["name"] in names
            assert fits_schema(function["arguments"])


class City(pydantic.BaseModel):
    name: str
    country: str


def test_a_real_model_fills_a_pydantic_model_and_calls_a_strict_tool():
    import openai

    with serve(
        real_model(REAL_MOE), "--max-seq-length", 1024, "--served-model-name", "m"
    ) as server:
        question = [{"role": "user", "content": "Name the capital of France, as JSON."}]
        ask = {"model": "m", "messages": question, "temperature": 0, "max_tokens": 100}
        parse = openai_client(server).chat.completions.parse
        assert parse(**ask, response_format=City).choices[0].message.parsed.name == "Paris"
        reply = parse(**ask, tools=[openai.pydantic_function_tool(City)], tool_choice="required")
        assert isinstance(reply.choices[0].message.tool_calls[0].function.parsed_arguments, City)
