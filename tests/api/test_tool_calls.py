"""Tool calls and reasoning through the official client, a real template and a scripted model."""

import json

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from tests.checkpoints import vocabulary
from tests.checkpoints.parrot import Parrot
from tests.support.paths import SHARED_DATA, needs_shared_data
from tests.support.web import CHAT, call, checked, openai_client, post

pytestmark = needs_shared_data

CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name."}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Now.", "parameters": CITY}}
]
QUESTION = [{"role": "user", "content": "Is it raining?"}]
OSLO, LIMA = {"city": "Oslo"}, {"city": "Lima"}


def spelled(arguments):
    return json.dumps({"name": "weather", "arguments": arguments})


# By template: a reply in pieces, and the reasoning and the arguments in it.
REPLIES = {
    "hf/qwen3": (
        [
            *["<think>", "\nI must ", "look.\n", "</think>", "\n\n", "<tool_call>"],
            *[
                f"\n{spelled(OSLO)}\n",
                "</tool_call>",
                f"\n<tool_call>\n{spelled(LIMA)}\n</tool_call>",
            ],
        ],
        "I must look.",
        [OSLO, LIMA],
    ),
    "hf/granite-3.1-moe": (["<|tool_call|>", f"[{spelled(OSLO)}]"], None, [OSLO]),
    "llama.cpp/mistralai-Mistral-Nemo-Instruct-2407": (
        ["[TOOL_CALLS]", f"[{spelled(OSLO)}, ", f"{spelled(LIMA)}]"],
        None,
        [OSLO, LIMA],
    ),
    # This template opens the reasoning itself, and wants null content and arguments as text.
    "llama.cpp/deepseek-ai-DeepSeek-R1-Distill-Llama-8B": (
        [
            *["I must look.\n", "</think>", "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"],
            f"function<｜tool▁sep｜>weather\n```json\n{json.dumps(OSLO)}\n```",
            *["<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"],
        ],
        "I must look.",
        [OSLO],
    ),
    "llama.cpp/openai-gpt-oss-120b": (
        [
            *["<|channel|>", "analysis", "<|message|>", "I must ", "look.\n", "<|end|><|start|>"],
            "assistant<|channel|>commentary to=functions.weather <|constrain|>json<|message|>",
            json.dumps(OSLO),
        ],
        "I must look.",
        [OSLO],
    ),
}


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    pieces = [piece for pieces, _, _ in REPLIES.values() for piece in pieces]
    return Parrot(tmp_path_factory.mktemp("parrot"), pieces)


def prompt_of(server, parrot, **request):
    tokens = post(server, "/tokenize", **request)["tokens"]
    return parrot.tokenizer.decode(tokens, skip_special_tokens=False)


def render(template, **variables):
    source = (SHARED_DATA / "chat_templates" / f"{template}.jinja").read_text()
    marks = {"bos_token": vocabulary.BOS, "eos_token": vocabulary.EOS}
    return _compile_jinja_template(source).render(add_generation_prompt=True, **marks, **variables)


@pytest.mark.parametrize("template", REPLIES)
def test_calls_and_reasoning_come_apart_and_go_back_in(parrot, template):
    pieces, reasoning, arguments = REPLIES[template]
    with parrot.serve(template) as server:
        chat = openai_client(server).chat.completions
        ask = {
            "model": str(parrot.folder),
            "messages": QUESTION,
            "tools": TOOLS,
            **parrot.script(pieces),
        }
        with chat.stream(**ask) as stream:
            streamed = stream.get_final_completion()
        for reply in (chat.create(**ask), streamed):
            [choice] = reply.choices
            message, calls = choice.message, choice.message.tool_calls
            assert (choice.finish_reason, message.content or None) == ("tool_calls", None)
            assert (getattr(message, "reasoning_content", "").strip() or None) == reasoning
            assert [json.loads(each.function.arguments) for each in calls] == arguments
            assert {each.function.name for each in calls} == {"weather"}
            assert len({each.id for each in calls}) == len(calls)

            # As programs do, nulls and all.
            results = [{"role": "tool", "tool_call_id": c.id, "content": "Sleet"} for c in calls]
            history = [*QUESTION, message.model_dump(), *results]
            prompt = prompt_of(server, parrot, messages=history, tools=TOOLS)
            assert all(f'"{each["city"]}"' in prompt for each in arguments)
            assert "Sleet" in prompt

        checked(server, CHAT, **ask, stream=True)
        [choice] = checked(server, CHAT, **ask, parallel_tool_calls=False)["choices"]
        assert len(choice["message"]["tool_calls"]) == 1
        [choice] = checked(server, CHAT, **ask, max_tokens=len(pieces) - 1)["choices"]
        assert choice["finish_reason"] == "length"


def test_history_and_variables_reach_the_template_as_in_transformers(parrot):
    def history(arguments):
        call = {
            "id": "1",
            "type": "function",
            "function": {"name": "weather", "arguments": arguments},
        }
        turn = {"role": "assistant", "content": None, "tool_calls": [call]}
        return [*QUESTION, turn, {"role": "tool", "tool_call_id": "1", "content": "Sleet"}]

    with parrot.serve("hf/qwen3") as server:
        ask = {"messages": history('{"city":"Oslo"}'), "tools": TOOLS}
        usual = {"messages": history(OSLO), "tools": TOOLS}
        assert prompt_of(server, parrot, **ask) == render("hf/qwen3", **usual)
        hasty = render("hf/qwen3", **usual, enable_thinking=False)
        assert hasty != render("hf/qwen3", **usual)
        variables = {"enable_thinking": False}
        assert prompt_of(server, parrot, **ask, chat_template_kwargs=variables) == hasty
        assert prompt_of(server, parrot, **ask, reasoning_effort="none") == hasty
        without = render("hf/qwen3", messages=history(OSLO))
        assert prompt_of(server, parrot, **ask, tool_choice="none") == without

        ask = {"messages": QUESTION, "tools": TOOLS, **parrot.script(REPLIES["hf/qwen3"][0])}
        [choice] = checked(server, CHAT, **ask, tool_choice="none")["choices"]
        assert (choice["finish_reason"], "tool_calls" in choice["message"]) == ("stop", False)


def test_a_template_that_raises_gives_a_400_with_its_message(parrot):
    with parrot.serve("llama.cpp/mistralai-Mistral-Nemo-Instruct-2407") as server:
        status, reply = call(server.url, CHAT, {"messages": QUESTION * 2})
    assert status == 400
    assert "roles must alternate" in reply["error"]["message"]
