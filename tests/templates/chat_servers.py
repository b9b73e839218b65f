"""Tiny models with real chat templates, and the prompts that a server makes of a chat."""

import contextlib
import json
import re

import tokenizers
from transformers.utils.chat_template_utils import _compile_jinja_template

from tests.checkpoints import vocabulary
from tests.support.paths import SHARED_DATA
from tests.support.server import coordinator_alone
from tests.support.web import call

TEMPLATES = {
    f"{path.parent.name}/{path.stem}": path
    for path in sorted(SHARED_DATA.glob("chat_templates/*/*.jinja"))
}
MARKUP = re.compile(
    r"<[|｜][\w▁]+[|｜]>|<\|[a-z_]+>|<[a-z_]+\|>|\[/?[A-Z][A-Z_]{3,}\]|｜DSML｜"
    r"|</?(?:think|tool_call|tool_response|arg_key|arg_value)>|<(?:start|end)_of_turn>"
)


def markup_of(source):
    """The control tokens that a template spells, and the two that it gets as variables."""
    return sorted({*MARKUP.findall(source), vocabulary.BOS, vocabulary.EOS})


def with_tokenizer(model, folder, tokenizer):
    """`model` with another tokenizer, whose ids it need not have."""
    folder.mkdir(exist_ok=True)
    for file in model.iterdir():
        if file.name != "tokenizer.json":
            (folder / file.name).symlink_to(file)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def with_markup(model, tokens):
    """The model's tokenizer with more tokens. As in Qwen's and DeepSeek's, few are special."""
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_tokens(
        [
            tokenizers.AddedToken(token, special=token.startswith("<|"), normalized="｜" in token)
            for token in tokens
            if tokenizer.token_to_id(token) is None
        ]
    )
    return tokenizer


class Prompts:
    """Asks a server's /tokenize."""

    def __init__(self, url, tokenizer, source):
        self.url, self.tokenizer, self.source = url, tokenizer, source
        self.added = tokenizer.get_added_tokens_decoder()

    def ask(self, messages, **fields):
        return call(self.url, "/tokenize", {"messages": messages, **fields})

    def ids(self, messages, **fields):
        status, reply = self.ask(messages, **fields)
        assert status == 200, (reply, messages)
        return reply["tokens"]

    def text(self, messages, **fields):
        return self.tokenizer.decode(self.ids(messages, **fields), skip_special_tokens=False)

    def controls(self, messages, **fields):
        return [self.added[i].content for i in self.ids(messages, **fields) if i in self.added]

    def reference(self, messages, **fields):
        """The text of transformers."""
        marks = {"bos_token": vocabulary.BOS, "eos_token": vocabulary.EOS}
        variables = {"tools": None, "documents": None, "add_generation_prompt": True, **marks}
        return _compile_jinja_template(self.source).render(
            messages=messages, **{**variables, **fields}
        )


@contextlib.contextmanager
def prompts_of(model, folder, source, tokenizer=None):
    """A coordinator without workers, which is quick to start."""
    tokenizer = tokenizer or with_markup(model, markup_of(source))
    template = with_tokenizer(model, folder, tokenizer) / "template.jinja"
    template.write_text(source)
    with coordinator_alone(folder, "--chat-template", template) as (_, _, url):
        yield Prompts(url, tokenizer, source)


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool(name="look_up", **members):
    return {"type": "function", "function": {"name": name, **members}}


def calling(*arguments, content=None, ids="call0000{}", name="look_up", **fields):
    """An assistant's turn with a call for each of `arguments`. Objects are sent as text."""
    texts = [json.dumps(each) if isinstance(each, dict) else each for each in arguments]
    calls = [
        {"id": ids.format(i), "type": "function", "function": {"name": name, "arguments": text}}
        for i, text in enumerate(texts)
    ]
    return say("assistant", content, tool_calls=calls, **fields)


def result(index, content, ids="call0000{}"):
    return say("tool", content, tool_call_id=ids.format(index))
