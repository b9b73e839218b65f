"""A request's options on a model that reasons first, and replies that break their format."""

import json

import pytest

from tests.checkpoints.parrot import Parrot
from tests.support.paths import needs_shared_data
from tests.support.web import CHAT, COMPLETIONS, checked, openai_client

pytestmark = needs_shared_data

QWEN, GPT_OSS = "llama.cpp/Qwen3.5-4B", "llama.cpp/openai-gpt-oss-120b"
TEXT = {"type": "string", "description": "Text."}
PARAMETERS = {
    "type": "object",
    "properties": {"path": TEXT, "text": {"$ref": "#/$defs/text", "description": "Its text."}},
    "$defs": {"text": TEXT},
}
WRITE = {"name": "write", "description": "Writes a file.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": WRITE}]
QUESTION = [{"role": "user", "content": "Go"}]

OPEN = "<tool_call>\n<function=write>\n<parameter=path>\n"
CLOSE = "</function>\n</tool_call>"
FIRST = f"{OPEN}a.txt\n</parameter>\n<parameter=text>\nhi\n</parameter>\n{CLOSE}"
SECOND = f"\n{OPEN}b.txt\n</parameter>\n<parameter=text>\nho\n</parameter>\n{CLOSE}"
NUMBER = FIRST.replace("hi", "7")
UNCLOSED = [FIRST.replace(f"{value}\n</parameter>", value) for value in ("a.txt", "hi")]
CALLS = [{"path": "a.txt", "text": "hi"}, {"path": "b.txt", "text": "ho"}]

# By template: reasoning, then the answer "Yes. No".
THOUGHTS = {
    QWEN: ["Hm. So", "\n</think>", "\n\n", "Yes", ". ", "No"],
    GPT_OSS: [
        *["<|channel|>analysis<|message|>", "Hm. So", "<|end|><|start|>assistant"],
        *["<|channel|>final<|message|>", "Yes", ". ", "No"],
    ],
}
ODD_HEADER = "<|channel|>commentary to=assistant<|channel|>analysis<|message|>"
HARMONY_CALL = f"<|channel|>commentary to=functions.write<|message|>{json.dumps(CALLS[0])}"
OTHER_PIECES = [FIRST, SECOND, NUMBER, *UNCLOSED, ODD_HEADER, HARMONY_CALL, "<|pad|>", "\t"]


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    pieces = [*THOUGHTS[QWEN], *THOUGHTS[GPT_OSS], *OTHER_PIECES]
    return Parrot(tmp_path_factory.mktemp("parrot"), pieces)


@pytest.fixture(scope="module")
def servers(parrot):
    with parrot.serve(QWEN) as qwen, parrot.serve(GPT_OSS) as gpt_oss:
        yield {QWEN: qwen, GPT_OSS: gpt_oss}


@pytest.fixture
def say(parrot, servers):
    """Gives the parts of a reply, which must be the same if it is streamed."""

    def joined(choices):
        parts = [choice.get("message", choice.get("delta")) for choice in choices]
        calls = {}
        for place, call in enumerate(c for part in parts for c in part.get("tool_calls", [])):
            calls.setdefault(call.get("index", place), []).append(call["function"]["arguments"])
        scores = [choice["logprobs"]["content"] for choice in choices if choice["logprobs"]]
        return {
            "reasoning": "".join(part.get("reasoning_content", "") for part in parts),
            "content": "".join(part.get("content") or "" for part in parts),
            "calls": [json.loads("".join(pieces)) for pieces in calls.values()],
            "scored": [entry["token"] for entries in scores for entry in entries],
            "finish": choices[-1]["finish_reason"],
        }

    def say(template, pieces, **fields):
        ask = {"messages": QUESTION, **parrot.script(pieces), **fields}
        reply = checked(servers[template], CHAT, **ask)
        chunks = checked(servers[template], CHAT, **ask, stream=True)
        whole = joined(reply["choices"])
        assert joined([chunk["choices"][0] for chunk in chunks]) == whole
        return {**whole, "tokens": reply["usage"]["completion_tokens"]}

    return say


def has(reply, **expected):
    return {key: reply[key] for key in expected} == expected


def test_a_call_ends_reasoning_that_is_never_closed(say):
    reply = say(QWEN, ["Hm. So", FIRST, SECOND], tools=TOOLS)
    assert has(reply, reasoning="Hm. So", content="", calls=CALLS, finish="tool_calls")
    draft = say(QWEN, [FIRST, "\n</think>", SECOND], tools=TOOLS)
    assert has(draft, reasoning=FIRST, calls=CALLS[1:])


@pytest.mark.parametrize("first", UNCLOSED, ids=["inner", "last"])
def test_a_missing_closing_tag_keeps_arguments_and_calls_apart(say, first):
    assert has(say(QWEN, ["\n</think>", first, SECOND], tools=TOOLS), content="", calls=CALLS)


def test_an_argument_has_the_type_that_its_schema_refers_to(say):
    reply = say(QWEN, ["\n</think>", NUMBER], tools=TOOLS)
    assert reply["calls"] == [{"path": "a.txt", "text": "7"}]


def test_an_odd_harmony_header_is_no_content(say):
    pieces = [ODD_HEADER, "Hm. So", "<|channel|>final<|message|>", "Yes"]
    assert has(say(GPT_OSS, pieces, skip_special_tokens=False), reasoning="Hm. So", content="Yes")


def test_without_parallel_calls_the_first_one_ends_the_reply(say):
    reply = say(QWEN, ["\n</think>", FIRST, SECOND, "No"], tools=TOOLS, parallel_tool_calls=False)
    assert has(reply, content="", calls=CALLS[:1], finish="tool_calls", tokens=2)


@pytest.mark.parametrize("template", THOUGHTS)
def test_stops_act_on_the_answer(say, parrot, template):
    pieces = THOUGHTS[template]
    stopped = {"reasoning": "Hm. So", "content": "Yes", "finish": "stop", "tokens": len(pieces) - 1}
    assert has(say(template, pieces, stop=["."]), **stopped)
    assert has(say(template, pieces, stop_token_ids=parrot.ids(["Hm. So", ". "])), **stopped)
    assert say(template, pieces, stop=["\n", "<", "So", "final"])["content"] == "Yes. No"
    assert say(template, pieces, stop="s.", include_stop_str_in_output=True)["content"] == "Yes."


def test_a_stop_string_does_not_cut_a_call(say):
    reply = say(QWEN, ["\n</think>", FIRST], tools=TOOLS, stop=["\n", "txt"])
    assert has(reply, calls=CALLS[:1], finish="tool_calls")


@pytest.mark.parametrize("template", THOUGHTS)
def test_log_probabilities_are_those_of_the_answer(say, template):
    assert say(template, THOUGHTS[template], logprobs=True)["scored"] == ["Yes", ". ", "No"]
    assert say(template, THOUGHTS[template], logprobs=True, stop=".")["scored"] == ["Yes"]


@pytest.mark.parametrize("template", THOUGHTS)
def test_special_tokens_and_reasoning_can_be_left_out(say, template):
    pieces = [*THOUGHTS[template], "<|pad|>"]
    assert has(say(template, pieces), reasoning="Hm. So", content="Yes. No")
    assert say(template, pieces, skip_special_tokens=False)["content"] == "Yes. No<|pad|>"
    assert has(say(template, pieces, include_reasoning=False), reasoning="", content="Yes. No")


def test_a_penalty_can_look_at_the_last_tokens_alone(parrot, servers):
    def text(window):
        ask = {"prompt": "a", "max_tokens": 6, **parrot.script(["Yes", ". ", "No"])}
        reply = checked(servers[QWEN], COMPLETIONS, **ask, repeat_last_n=window)
        return reply["choices"][0]["text"]

    assert [text(n) for n in (0, 1, 2, -1)] == ["Yes" * 6, "Yes. " * 3, "Yes. No" * 2, "Yes. No"]


def test_two_tokens_with_one_text_have_a_key_each(parrot, servers):
    # The alternatives are the first 20 bytes, and the tab is one of them.
    ask = {"prompt": "a", "max_tokens": 1, "logprobs": 20, **parrot.script(["\t"])}
    [choice] = checked(servers[QWEN], COMPLETIONS, **ask)["choices"]
    assert choice["logprobs"]["top_logprobs"][0].keys() == {*map(chr, range(20)), "token_id:9"}


@pytest.mark.parametrize("template", THOUGHTS)
def test_twenty_turns_with_tools_send_back_all_that_was_returned(parrot, servers, template):
    calling = {
        QWEN: [["Hm. So", "\n</think>", FIRST], ["Hm. So", UNCLOSED[0], SECOND]],
        GPT_OSS: [[*THOUGHTS[GPT_OSS][:3], HARMONY_CALL], [ODD_HEADER, "Hm. So", HARMONY_CALL]],
    }[template]
    chat = openai_client(servers[template]).chat.completions
    messages, usages = [], []

    def ask(pieces, stream):
        script = parrot.script(pieces)
        request = {"model": str(parrot.folder), "messages": messages, "tools": TOOLS, **script}
        if stream:
            with chat.stream(**request, stream_options={"include_usage": True}) as events:
                reply = events.get_final_completion()
        else:
            reply = chat.create(**request)
        usages.append(reply.usage)
        message = reply.choices[0].message
        messages.append(message.model_dump() if stream else message)
        return message

    for turn in range(20):
        messages.append({"role": "user", "content": f"Task {turn}"})
        calls = ask(calling[turn % 2], stream=turn % 3 == 0).tool_calls
        assert json.loads(calls[0].function.arguments) == CALLS[0]
        messages += [{"role": "tool", "tool_call_id": c.id, "content": "Done"} for c in calls]
        assert ask(THOUGHTS[template], stream=turn % 3 == 1).content == "Yes. No"
    cached = [usage.prompt_tokens_details.cached_tokens for usage in usages]
    assert 0 < cached[1] < usages[-4].prompt_tokens - 64 < cached[-1] < usages[-1].prompt_tokens
