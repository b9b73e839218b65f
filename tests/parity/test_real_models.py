"""Greedy text from real weights, through the real processes, equals that of transformers."""

import pytest
import transformers

from tests.checkpoints import load_reference
from tests.support.paths import REAL_DENSE, REAL_MOE, real_model
from tests.support.server import serve

# Without a system turn, Granite's template writes one with today's date in it.
CHAT = [
    {"role": "system", "content": "You are a concise teacher."},
    {"role": "user", "content": "Why is the sky blue?"},
]
NEW_TOKENS = 16


@pytest.mark.parametrize("name", [REAL_MOE, REAL_DENSE])
def test_greedy_answer_equals_transformers(name):
    folder = real_model(name)
    with serve(folder, "--max-seq-length", 256) as server:
        [answer] = server.generate([CHAT], temperature=0, max_new_tokens=NEW_TOKENS)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    prompt_tokens = prompt["input_ids"].shape[1]
    output = load_reference(folder).generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS)
    expected = output[0, prompt_tokens:].tolist()

    assert answer.usage.prompt_tokens == prompt_tokens
    assert list(answer.token_ids) == expected
    assert answer.text == tokenizer.decode(expected, skip_special_tokens=True)
