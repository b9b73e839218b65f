"""Anthropic's Messages API, judged by the official client and its types."""

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent

from tests.support.agents import (
    ANSWER,
    BROKEN_CALL,
    CALL,
    REASONING,
    WEATHER,
    cache_history,
    make_parrot,
    named_events,
)
from tests.support.paths import needs_shared_data
from tests.support.server import serve
from tests.support.web import post

pytestmark = needs_shared_data
PATH = "/v1/messages"
TOOLS = [{"name": "weather", "input_schema": WEATHER}]
QUESTION = [{"role": "user", "content": "Rain?"}]
TURN = [*REASONING, ANSWER[0], *CALL]


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    return make_parrot(tmp_path_factory.mktemp("parrot"))


@pytest.fixture(scope="module")
def server(parrot):
    with parrot.serve("hf/qwen3") as server:
        yield server


def client_of(server, key="none"):
    transport = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(
        base_url=server.url, api_key=key, max_retries=0, http_client=transport
    )


@pytest.fixture
def ask(server, parrot):
    """Gives the reply, having checked that a stream comes to the same."""

    def ask(pieces, **fields):
        body = {"model": str(parrot.folder), "max_tokens": 200, "messages": QUESTION, **fields}
        script = parrot.script(pieces)
        for event in named_events(server, PATH, **body, **script):
            if event["type"] != "ping":
                pydantic.TypeAdapter(RawMessageStreamEvent).validate_python(event)
        whole = Message.model_validate(post(server, PATH, **body, **script))
        with client_of(server).messages.stream(**body, extra_body=script) as stream:
            streamed = stream.get_final_message()
        alike = {
            "content": {"__all__": {"type", "text", "thinking", "name", "input"}},
            "stop_reason": True,
            "stop_sequence": True,
        }
        assert streamed.model_dump(include=alike) == whole.model_dump(include=alike)
        assert streamed.usage.output_tokens == whole.usage.output_tokens
        return whole

    return ask


def test_a_turn_has_thinking_text_and_a_call(ask):
    reply = ask(TURN, tools=TOOLS, thinking={"type": "enabled", "budget_tokens": 1024})
    thinking, text, use = reply.content
    assert (thinking.thinking, text.text) == ("I must look.", "It is")
    assert (use.name, use.input, reply.stop_reason) == ("weather", {"city": "Oslo"}, "tool_use")


def test_each_end_has_its_reason(ask):
    assert ask(ANSWER).stop_reason == "end_turn"
    assert ask(ANSWER, max_tokens=1).stop_reason == "max_tokens"
    reply = ask(ANSWER, stop_sequences=["never", " By"])
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", " By")
    assert reply.content[0].text == "It is raining."


def test_a_call_or_a_schema_can_be_forced(ask):
    short = {"type": "object", "properties": {"city": {"enum": ["Lima"]}}, "required": ["city"]}
    tools = [{"name": "weather", "input_schema": short}]
    _, use = ask(
        REASONING + ANSWER, tools=tools, tool_choice={"type": "tool", "name": "weather"}
    ).content
    assert use.input == {"city": "Lima"}
    _, text = ask(
        REASONING + ANSWER, output_config={"format": {"type": "json_schema", "schema": short}}
    ).content
    assert "".join(text.text.split()) == '{"city":"Lima"}'


def test_a_call_that_breaks_in_a_stream_is_an_error_and_never_stops(server, parrot):
    events = named_events(
        server, PATH, messages=QUESTION, tools=TOOLS, **parrot.script(BROKEN_CALL)
    )
    assert events[1]["content_block"]["type"] == "tool_use"
    assert {"type": "content_block_stop", "index": 0} not in events
    assert "cannot be read" in events[-1]["error"]["message"]


def test_its_content_goes_back_in_as_the_same_chat(server, parrot, ask):
    content = [block.model_dump(exclude_none=True) for block in ask(TURN, tools=TOOLS).content]
    content[1]["text"] = "It is "
    result = {
        "type": "tool_result",
        "tool_use_id": content[2]["id"],
        "content": [{"type": "text", "text": "Sleet"}],
    }
    system = [
        {"type": "text", "text": text}
        for text in ("x-anthropic-billing-header: cch=1", "Be brief.")
    ]
    messages = [
        *QUESTION,
        {"role": "assistant", "content": content},
        {"role": "user", "content": [result]},
    ]
    body = {"model": str(parrot.folder), "system": system, "tools": TOOLS, "messages": messages}
    tokens, cached = cache_history(server, "messages")
    client = client_of(server).messages
    usage = client.create(**body, max_tokens=1, extra_body={"cache_salt": "messages"}).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (tokens - cached, cached)
    assert client.count_tokens(**body).input_tokens == tokens


def test_the_key_and_the_errors_are_anthropics(tiny_moe):
    with serve(tiny_moe, "--workers", 1, "--threads", 1, api_key="secret") as server:
        ask = {"model": str(tiny_moe), "max_tokens": 1}
        client = client_of(server, "secret")
        assert [model.id for model in client.models.list()] == [str(tiny_moe)]
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            client_of(server, "wrong").messages.create(**ask, messages=QUESTION)
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            client.messages.create(**ask, messages=[{"role": "user", "content": "x" * 2000}])
        image = {"type": "image", "source": {"type": "url", "url": "x"}}
        with pytest.raises(anthropic.BadRequestError, match="reads only text"):
            client.messages.create(**ask, messages=[{"role": "user", "content": [image]}])
