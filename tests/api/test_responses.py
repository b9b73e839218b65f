"""The Responses API, judged by the official client and its types."""

import json

import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.support.agents import (
    ANSWER,
    BROKEN_CALL,
    CALL,
    OTHER_CALLS,
    REASONING,
    WEATHER,
    cache_history,
    make_parrot,
    named_events,
)
from tests.support.paths import needs_shared_data
from tests.support.web import CHAT, call, checked, openai_client, post

pytestmark = needs_shared_data
PATH = "/v1/responses"
TOOLS = [{"type": "function", "name": "weather", "parameters": WEATHER, "strict": False}]
TURN = [*REASONING, ANSWER[0], *CALL]


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    return make_parrot(tmp_path_factory.mktemp("parrot"))


@pytest.fixture(scope="module")
def server(parrot):
    with parrot.serve("hf/qwen3") as server:
        yield server


def streamed(server, **body):
    events = named_events(server, PATH, **body)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return [pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event) for event in events]


def test_a_turn_is_the_same_whole_and_streamed(server, parrot):
    ask = {"input": "Rain?", "tools": TOOLS, **parrot.script(TURN)}
    events = streamed(server, **ask)
    assert [events[0].type, events[-1].type] == ["response.created", "response.completed"]
    assert [e.item for e in events if e.type == "response.output_item.done"] == events[
        -1
    ].response.output
    with openai_client(server).responses.stream(
        model=str(parrot.folder), input="Rain?", extra_body=ask
    ) as stream:
        gathered = stream.get_final_response()
    for response in (
        Response.model_validate(post(server, PATH, **ask)),
        events[-1].response,
        gathered,
    ):
        reasoning, message, function = response.output
        assert reasoning.content[0].text == "I must look."
        assert message.content[0].text == "It is"
        assert (function.name, json.loads(function.arguments)) == ("weather", {"city": "Oslo"})
        assert response.usage.output_tokens == len(TURN) + 1
        assert response.usage.output_tokens_details.reasoning_tokens == 3


def test_a_call_streams_its_name_first_and_its_arguments_in_pieces(server, parrot):
    # Tokens that a reader finds together make one event, so this stops after each.
    script = parrot.script(CALL)
    for tokens, arguments in ((2, '{"city"'), (3, '{"city": "Os'), (4, '{"city": "Oslo"}')):
        events = streamed(server, input="Rain?", tools=TOOLS, max_output_tokens=tokens, **script)
        added = [e.item for e in events if e.type == "response.output_item.added"]
        [item] = [each for each in added if each.type == "function_call"]
        assert (item.name, item.arguments) == ("weather", "")
        assert "".join(e.delta for e in events if e.type.endswith("arguments.delta")) == arguments
        assert events[-1].response.incomplete_details.reason == "max_output_tokens"

        tools = [{"type": "function", "function": TOOLS[0]}]
        ask = {"messages": [{"role": "user", "content": "Rain?"}], "tools": tools, **script}
        chunks = checked(server, CHAT, **ask, max_tokens=tokens, stream=True)
        pieces = [
            c["function"]
            for chunk in chunks
            for c in chunk["choices"][0]["delta"].get("tool_calls", [])
        ]
        assert pieces[0]["name"] == "weather"
        assert "".join(piece["arguments"] for piece in pieces) == arguments


def test_a_call_that_breaks_is_incomplete_and_its_text_is_kept(server, parrot):
    response = streamed(server, input="Rain?", tools=TOOLS, **parrot.script(BROKEN_CALL))[
        -1
    ].response
    assert [o.status for o in response.output if o.type == "function_call"] == ["incomplete"]
    assert response.output_text == "".join(BROKEN_CALL[1:-1])


def test_its_output_goes_back_in_as_the_same_chat(server, parrot):
    output = post(server, PATH, input="Rain?", tools=TOOLS, **parrot.script(TURN))["output"]
    output[1]["content"][0]["text"] = "It is "
    result = {"type": "function_call_output", "call_id": output[2]["call_id"], "output": "Sleet"}
    question = {"role": "user", "content": [{"type": "input_text", "text": "Rain?"}]}
    tokens, cached = cache_history(server, "responses")
    ask = {
        "instructions": "Be brief.",
        "tools": [*TOOLS, {"type": "web_search"}],
        "cache_salt": "responses",
    }
    usage = post(server, PATH, input=[question, *output, result], max_output_tokens=1, **ask)[
        "usage"
    ]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (
        tokens,
        cached,
    )


def test_namespaces_and_custom_tools_keep_their_form(server, parrot):
    tools = [
        {"type": "namespace", "name": "sky", "description": "", "tools": TOOLS},
        {"type": "custom", "name": "patch"},
    ]
    within, custom = (
        streamed(server, input="Go", tools=tools, **parrot.script([CALL[0], each]))[
            -1
        ].response.output[0]
        for each in OTHER_CALLS
    )
    assert (within.namespace, within.name) == ("sky", "weather")
    assert (custom.type, custom.input) == ("custom_tool_call", "a\nb")


def test_parse_gets_its_model(server, parrot):
    class Verdict(pydantic.BaseModel):
        wet: bool

    ask = {
        "model": str(parrot.folder),
        "input": "Rain?",
        "extra_body": parrot.script(REASONING + ANSWER),
    }
    assert isinstance(
        openai_client(server).responses.parse(**ask, text_format=Verdict).output_parsed, Verdict
    )


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "input[0]"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].type",
        ),
        ({"input": []}, "input"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "other"}}, "tool_choice"),
        (
            {"tools": [{**TOOLS[0], "strict": True, "parameters": {"$ref": "x"}}]},
            "tools[0].parameters",
        ),
    ],
)
def test_what_cannot_be_done_is_named(server, fields, param):
    status, reply = call(server.url, PATH, {"input": "Hi", **fields})
    assert (status, reply["error"]["param"]) == (400, param)
