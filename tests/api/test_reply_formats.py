"""What Jinja2 writes for a turn with a family's real template, the server reads back."""

import json

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from tests.checkpoints import vocabulary
from tests.checkpoints.parrot import Parrot
from tests.support.paths import writers
from tests.support.web import CHAT, openai_client, post

# With what ends a turn of calls.
TEMPLATES = {
    "google-gemma-4-31B-it": "<|tool_response>",
    "MiniMax-M2": "[e~[",
    "MiniMax-M3": "[e~[",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "<|im_end|>",
    "StepFun3.5-Flash": "<|im_end|>",
}
TEXT = {"type": "string"}
STOP = {
    "type": "object",
    "properties": {"zip": TEXT, "nights": {"type": "integer"}},
    "required": ["zip"],
}
PARAMETERS = {
    "type": "object",
    "$defs": {"Stop": STOP},
    "properties": {
        "note": TEXT,
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}},
        "home": {"anyOf": [{"$ref": "#/$defs/Stop"}, {"type": "null"}], "type": "object"},
        "cargo": {"type": "object", "properties": {"item": TEXT}},
        "tags": {"type": "array", "items": TEXT},
        "paid": {"type": "boolean"},
        "price": {"type": "number"},
    },
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "book", "description": "A trip.", "parameters": PARAMETERS},
    }
]
ARGUMENTS = [
    {
        "note": 'A "quiet" room,\n{a:[1]} <b>歪</b>',
        "stops": [{"zip": "10115", "nights": 2}, {"zip": "true"}],
        "home": {"zip": "75001"},
        "cargo": {"item": "7"},
        "tags": [],
        "paid": False,
        "price": -12.5,
    },
    {"tags": ["1", ""]},
]
# These write neither reasoning nor, in Llama's case, more than one call.
PLAIN_TEMPLATES = {
    "meta-llama-Llama-3.1-8B-Instruct": "<|eot_id|>",
    "NVIDIA-Nemotron-Nano-v2": "<SPECIAL_12>",
}
REASONING = "Two trips, then."
QUESTION = [{"role": "user", "content": "Book them."}]


def source(name):
    return writers() / "llama.cpp" / "models" / "templates" / f"{name}.jinja"


def written(name):
    """The model's part of a turn with reasoning and calls, in two pieces."""
    calls = [{"type": "function", "function": {"name": "book", "arguments": a}} for a in ARGUMENTS]
    turn = {"role": "assistant", "content": "", "reasoning_content": REASONING, "tool_calls": calls}
    template = _compile_jinja_template(source(name).read_text())
    variables = {"tools": TOOLS, "enable_thinking": True, "bos_token": vocabulary.BOS}
    prompt = template.render(messages=QUESTION, add_generation_prompt=True, **variables)
    whole = template.render(messages=[*QUESTION, turn], **variables)
    assert whole.startswith(prompt)
    text = whole[len(prompt) : whole.rindex(TEMPLATES[name])]
    return [text[: len(text) // 2], text[len(text) // 2 :]]


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    pieces = [piece for name in TEMPLATES for piece in written(name)]
    return Parrot(tmp_path_factory.mktemp("parrot"), [*pieces, "</mm:think>", "Done."])


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_turn_is_read_back_and_accepted_as_history(parrot, name):
    ask = {"tools": TOOLS, "model": str(parrot.folder)}
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    with parrot.serve(source(name)) as server:
        create = openai_client(server).chat.completions.create
        reply = create(
            messages=QUESTION, **ask, **parrot.script(written(name)), extra_body=thinking
        )
        message = reply.choices[0].message
        assert (message.reasoning_content, message.content or None) == (REASONING, None)
        assert [json.loads(call.function.arguments) for call in message.tool_calls] == ARGUMENTS

        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "Booked"} for c in message.tool_calls
        ]
        tokens = post(
            server,
            "/tokenize",
            messages=[*QUESTION, message.model_dump(), *results],
            **ask,
            **thinking,
        )["tokens"]
        prompt = parrot.tokenizer.decode(tokens, skip_special_tokens=False)
        assert "10115" in prompt
        assert prompt.count("Booked") == len(ARGUMENTS)

        if name == "MiniMax-M3":
            reply = create(messages=QUESTION, **ask, **parrot.script(["</mm:think>", "Done."]))
            assert reply.choices[0].message.content == "Done."


@pytest.mark.parametrize("name", PLAIN_TEMPLATES)
def test_a_lone_call_is_read_back(tmp_path, name):
    call = {"type": "function", "function": {"name": "book", "arguments": ARGUMENTS[0]}}
    turn = {"role": "assistant", "content": "", "tool_calls": [call]}
    template = _compile_jinja_template(source(name).read_text())
    whole = template.render(messages=[*QUESTION, turn, *QUESTION], tools=TOOLS, bos_token="")
    line = next(line for line in whole.splitlines() if "10115" in line)
    text = line.partition(PLAIN_TEMPLATES[name])[0]
    parrot = Parrot(tmp_path, [text])
    with parrot.serve(source(name)) as server:
        ask = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
        reply = post(server, CHAT, messages=QUESTION, **ask, **parrot.script([text]))
    [read] = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(read["function"]["arguments"]) == ARGUMENTS[0]
