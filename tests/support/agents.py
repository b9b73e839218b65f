"""A scripted turn with reasoning, text and a call, for the tests of the agents' APIs."""

import json

from tests.checkpoints.parrot import Parrot
from tests.support.web import CHAT, post, send

WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
REASONING = ["<think>", "I must ", "look.", "</think>"]
ANSWER = ["It is ", "raining.", " Bye."]
CALL = [
    "<tool_call>",
    '\n{"name": "weather", "arguments": {"city"',
    ': "Os',
    'lo"}}\n',
    "</tool_call>",
]
BROKEN_CALL = [*CALL[:3], "</tool_call>"]
OTHER_CALLS = [
    '\n{"name": "sky__weather", "arguments": {}}\n',
    '\n{"name": "patch", "arguments": {"input": "a\\nb"}}\n',
]


def make_parrot(folder):
    return Parrot(folder, REASONING + ANSWER + CALL + OTHER_CALLS)


def named_events(server, path, **body):
    """The JSON of a stream's events, each of which must be named by its type."""
    connection = send(server.url, path, {**body, "stream": True})
    text = connection.getresponse().read().decode()
    connection.close()
    events = []
    for block in text.removesuffix("\n\n").split("\n\n"):
        if not block.startswith(":"):
            name, data = block.split("\n")
            events.append(json.loads(data.removeprefix("data: ")))
            assert name == f"event: {events[-1]['type']}"
    return events


# The turn as Chat Completions has it, and what follows it.
HISTORY = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Rain?"},
        {
            "role": "assistant",
            "content": "It is ",
            "reasoning_content": "I must look.",
            "tool_calls": [
                {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
            ],
        },
        {"role": "tool", "tool_call_id": "1", "content": "Sleet"},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}],
    "max_tokens": 1,
}


def cache_history(server, salt):
    """Returns its tokens, and how many a request with that very prompt will find cached."""
    tokens = post(server, CHAT, **HISTORY, cache_salt=salt)["usage"]["prompt_tokens"]
    return tokens, (tokens - 1) // 32 * 32
