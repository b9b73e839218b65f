"""The variables that chat templates are rendered with."""

import itertools

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": 'The weather in a city: "now" & <later>.\nIt\'s in °C.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Such as Zürich or 東京"},
                    "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
                    "days": {"type": "array", "items": {"type": "integer"}, "description": "Days"},
                    "margin": {"type": ["number", "null"], "minimum": 0.5, "nullable": True},
                    "place": {
                        "type": "object",
                        "properties": {"exact": {"type": "boolean", "description": "Exact?"}},
                        "required": ["exact"],
                    },
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "get_time",
            "description": "The time.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
SIMPLE_TOOLS = TOOLS[1:]
ARGUMENTS = {"city": "Zürich <'&\">", "days": [1, 2], "margin": 1e-05, "place": {"exact": True}}


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def calls(*arguments, content=None, **fields):
    functions = [{"name": "get_weather", "arguments": each} for each in arguments]
    tool_calls = [
        {"id": f"call0000{i}", "type": "function", "function": function}
        for i, function in enumerate(functions)
    ]
    return turn("assistant", content, tool_calls=tool_calls, **fields)


def result(i, content):
    return turn("tool", content, tool_call_id=f"call0000{i}", name="get_weather")


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = turn("system", " Be brief.\n")
ASK = turn("user", "\u00a0What's the weather in 東京? 🦙 {{ x }} <b>\r\n")
ANSWER = turn("assistant", "\n Sunny, 21 °C. ")
AGAIN = turn("user", "And tomorrow?")
THOUGHT = turn("assistant", "<think>\nLook it up.\n</think>\n\nSunny.")
REASONED = turn("assistant", "Sunny.", reasoning_content="\nLook it up.\n", thinking="Look it up.")
RESULTS = [result(0, '{"celsius": 21}'), result(1, "No data")]

CONVERSATIONS = {
    "empty": {"messages": []},
    "user": {"messages": [ASK]},
    "system": {"messages": [SYSTEM, ASK]},
    "only system": {"messages": [SYSTEM]},
    "multi-turn": {"messages": [SYSTEM, ASK, ANSWER, AGAIN]},
    "ends with assistant": {"messages": [ASK, ANSWER, AGAIN, ANSWER]},
    "out of turn": {"messages": [ASK, AGAIN, SYSTEM, turn("developer", "")]},
    "tools offered": {"messages": [SYSTEM, ASK], "tools": TOOLS},
    "no tools offered": {"messages": [ASK], "tools": []},
    "call with object": {"messages": [ASK, calls(ARGUMENTS), RESULTS[0]], "tools": TOOLS},
    "call with string": {
        "messages": [ASK, calls('{"city": "Zürich"}'), RESULTS[0]],
        "tools": SIMPLE_TOOLS,
    },
    "call with empty content": {
        "messages": [ASK, calls(ARGUMENTS, content=""), RESULTS[0], ANSWER, AGAIN],
        "tools": SIMPLE_TOOLS,
    },
    "parallel calls": {
        "messages": [SYSTEM, ASK, calls(ARGUMENTS, {}, content="Wait."), *RESULTS, ANSWER],
        "tools": TOOLS,
    },
    "result as object": {"messages": [ASK, calls({"a": None}), result(0, {"celsius": 21.0})]},
    "text parts": {
        "messages": [
            turn("system", parts("Be brief.")),
            turn("user", parts("One. ", "Two.")),
            turn("assistant", parts("Three.")),
            AGAIN,
        ]
    },
    "image part": {"messages": [turn("user", [{"type": "image"}, *parts("What is it?")])]},
    "reasoning in content": {"messages": [ASK, THOUGHT, AGAIN, THOUGHT]},
    "reasoning in a field": {"messages": [ASK, REASONED, AGAIN, REASONED], "enable_thinking": True},
    "reasoning before a call": {
        "messages": [ASK, calls(ARGUMENTS, content="", reasoning_content="Hm."), RESULTS[0]],
        "tools": TOOLS,
        "thinking": True,
        "reasoning_effort": "high",
    },
    "reasoning off": {"messages": [ASK], "enable_thinking": False, "thinking": False},
    "documents": {"messages": [ASK], "documents": [{"title": "Tokyo", "text": "It is sunny."}]},
}

# transformers always passes these.
DEFAULTS = {"tools": None, "documents": None, "bos_token": "<s>", "eos_token": "</s>"}

VARIABLES = [
    {**DEFAULTS, **conversation, "add_generation_prompt": prompt}
    for conversation, prompt in itertools.product(CONVERSATIONS.values(), [True, False])
]
