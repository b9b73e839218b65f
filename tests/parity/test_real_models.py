"""Greedy text from real weights, through the real processes, equals that of transformers."""

import pytest
import torch
import transformers

from tests.checkpoints import load_reference
from tests.support.logits import amoeba_logits, typical_error
from tests.support.paths import (
    BF16_SETS,
    REAL_DENSE,
    REAL_MOE,
    ROOT,
    real_model,
)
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
    in_floats = ["--instruction-set", "avx512-vnni"] if BF16_SETS else []
    with serve(folder, "--max-seq-length", 256, *in_floats) as server:
        [answer] = server.generate([CHAT], temperature=0, max_new_tokens=NEW_TOKENS)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    prompt_tokens = prompt["input_ids"].shape[1]
    output = load_reference(folder).generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS)
    expected = output[0, prompt_tokens:].tolist()

    assert answer.usage.prompt_tokens == prompt_tokens
    assert list(answer.token_ids) == expected
    assert answer.text == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize("instruction_set", BF16_SETS)
def test_bf16_dot_products_err_less_than_transformers_in_bf16(instruction_set):
    folder = real_model(REAL_MOE)
    text = (ROOT / "LICENSE").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(text)[:100]
    model = load_reference(folder)
    exact = model(torch.tensor([tokens])).logits[0].numpy()
    theirs = model.bfloat16()(torch.tensor([tokens])).logits[0].float().numpy()
    ours = amoeba_logits(folder, tokens, instruction_set)
    assert typical_error(ours, exact) < typical_error(theirs, exact)
