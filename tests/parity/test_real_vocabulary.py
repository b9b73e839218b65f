"""Mixtral's own tokenizer and Mistral's template, behind the HTTP front."""

import shutil

import pytest
import safetensors.torch
import transformers

from tests.checkpoints import make_tiny
from tests.support.paths import SHARED_DATA, needs_shared_data
from tests.support.server import serve
from tests.support.web import CHAT, COMPLETIONS, post

pytestmark = needs_shared_data

TOKENIZER = SHARED_DATA / "tokenizers" / "mixtral-8x7b"
TEMPLATE = SHARED_DATA / "chat_templates/llama.cpp/mistralai-Mistral-Nemo-Instruct-2407.jinja"


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(TOKENIZER)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its logits are all zero, so that biases decide what it says."""
    folder = make_tiny("mixtral", tmp_path_factory.mktemp("mixtral"), vocab_size=32000)
    for file in TOKENIZER.iterdir():
        shutil.copyfile(file, folder / file.name)
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    weights["lm_head.weight"].zero_()
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    with serve(folder, "--workers", 1, "--threads", 1, "--chat-template", TEMPLATE) as server:
        yield server


def test_a_chat_turn_and_then_a_completion_have_one_bos_each(server, tokenizer):
    messages = [{"role": "user", "content": "Hello"}]
    chat = tokenizer.apply_chat_template(messages, chat_template=TEMPLATE.read_text())["input_ids"]
    for route, ask, ids in [
        (CHAT, {"messages": messages}, chat),
        (COMPLETIONS, {"prompt": "Hello"}, tokenizer.encode("Hello")),
    ]:
        assert ids.count(tokenizer.bos_token_id) == 1
        assert post(server, "/tokenize", **ask)["tokens"] == ids
        assert post(server, route, **ask, max_tokens=1)["usage"]["prompt_tokens"] == len(ids)


@pytest.mark.parametrize(("tokens", "last"), [(7, "🦙"), (6, "\ufffd")])
def test_characters_of_several_byte_tokens_are_streamed_whole(server, tokenizer, tokens, last):
    ids = tokenizer.convert_tokens_to_ids([f"<0x{byte:02X}>" for byte in "歪🦙".encode()])
    # Each is a little less likely than the one before, and the penalty uses it up.
    biases = {str(token): 10 - place / 10 for place, token in enumerate(ids)}
    ask = {"prompt": "a", "logit_bias": biases, "presence_penalty": 2, "temperature": 0}
    ask |= {"max_tokens": tokens, "logprobs": 1}
    chunks = post(server, COMPLETIONS, **ask, stream=True)
    whole = post(server, COMPLETIONS, **ask)["choices"][0]["text"]
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == whole == "歪" + last

    params = {"logit_bias": {int(token): bias for token, bias in biases.items()}, "logprobs": 1}
    parts = server.stream(["a"], max_new_tokens=tokens, presence_penalty=2, temperature=0, **params)
    assert "".join(part.text for part in parts) == whole
