"""Writes valid inputs for each fuzz target, from which the fuzzer starts. See targets.h."""

import io
import json
import sys
import tempfile
import zipfile
from pathlib import Path

import gguf
import sentencepiece
import tokenizers
import torch
from safetensors.torch import load_file
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from tests.checkpoints import (
    ALL_FAMILIES,
    WRITTEN_FAMILIES,
    make_tiny,
    vocabulary,
    write_gguf,
)
from tests.checkpoints.quantised import store_as_fp8
from tests.support.paths import ROOT
from tests.templates import conversations, random_templates

TEXT = "the  inner ＡＢ café's 12 🦙\n<|end|> x"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "f",
            "parameters": {"properties": {"a": {"type": "integer"}, "b": {"type": "string"}}},
        },
    }
]
ARGUMENTS = '{"a": 1, "b": "é\\n"}'
CALL = f'{{"name": "f", "arguments": {ARGUMENTS}}}'
# By what a template shows of its format.
REPLIES = {
    "<tool_call><think>": f"hm</think> so <tool_call>\n{CALL}\n</tool_call>",
    "<function=": "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n</function>\n"
    "</tool_call>",
    "<|tool_call|></think><response>": "<think>a</think><response>b</response>"
    f"<|tool_call|>[{CALL}]",
    "[TOOL_CALLS][/THINK]": f"[THINK]a[/THINK][TOOL_CALLS]f[ARGS]{ARGUMENTS}",
    "<｜tool▁calls▁begin｜>": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>"
    f"{ARGUMENTS}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "｜DSML｜": '<｜DSML｜function_calls>\n<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="a" '
    'string="false">1</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>',
    "<|channel|>": "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary "
    f"to=functions.f <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
}


def sections(parts):
    def encode(part):
        if isinstance(part, bytes):
            return part
        return (part if isinstance(part, str) else json.dumps(part)).encode()

    return b"".join(f"\n==> {name} <==\n".encode() + encode(part) for name, part in parts.items())


def headers_of(folder):
    """A folder with its weights left to be zeros."""
    stored = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    config = json.loads((folder / "config.json").read_text())
    return {"config.json": config, "model.safetensors": stored[8:end], "zeros": len(stored) - end}


def gguf_header(path):
    stored, end = path.read_bytes(), gguf.GGUFReader(path).data_offset
    return {"model.gguf": stored[:end], "zeros": int(len(stored) - end)}


def checkpoint_seeds(scratch):
    for family in ALL_FAMILIES:
        folder = make_tiny(family, scratch / family)
        yield "safetensors", sections(headers_of(folder))
        if family in WRITTEN_FAMILIES and family not in ("deci", "deepseek"):
            path = write_gguf(folder, scratch / f"{family}.gguf", weight_type="F16")
            yield "gguf", sections(gguf_header(path))
    yield "tokenizer", sections(gguf_header(path) | {"text": TEXT})
    quantised, _ = store_as_fp8(scratch / "qwen3_moe", scratch / "fp8", block=(32, 32))
    yield "safetensors", sections(headers_of(quantised))


def torch_seeds(scratch):
    sizes = {"hidden_size": 8, "intermediate_size": 4, "num_hidden_layers": 1, "vocab_size": 4}
    folder = make_tiny("llama", scratch / "least", bos_token_id=0, eos_token_id=1, **sizes)
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors["lm_head.weight"].half().T.contiguous().T
    for protocol in (2, 4):
        saved = io.BytesIO()
        torch.save(tensors, saved, pickle_protocol=protocol)
        config = (folder / "config.json").read_text()
        yield "torch", sections({"config.json": config, "pytorch_model.bin": saved.getvalue()})
        yield "pickle", zipfile.ZipFile(saved).read("archive/data.pkl")


def tokenizer_seeds(scratch):
    vocabulary.write_tokenizer(scratch)
    pieces = ["<unk>", "<s>", "▁", "t", "h", "e", "th", "the", "<0xF0>"]
    ids = {piece: i for i, piece in enumerate(pieces)}
    merges = [("t", "h"), ("th", "e")]
    bpe = tokenizers.Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    bpe.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(tokenizers.Regex(r"\p{N}|\s+"), "isolated"), pre_tokenizers.Digits()]
    )
    bpe.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    bpe.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip()]
    )
    bpe.add_tokens([tokenizers.AddedToken("x", lstrip=True, single_word=True)])
    unigram = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    unigram.pre_tokenizer, unigram.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    (scratch / "rules.tsv").write_text("FF21\t41\n65 301\tE9\n")
    folders = [
        {path.name: path.read_text() for path in scratch.glob("tokenizer*.json")},
        {"tokenizer.json": bpe.to_str()},
        {"tokenizer.json": unigram.to_str()},
        {"vocab.json": ids, "merges.txt": "#version: 0.2\nt h\nth e\n"},
    ]
    for name, kind in (("tokenizer.model", "bpe"), ("spiece.model", "unigram")):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXT.splitlines()),
            model_writer=model,
            model_type=kind,
            vocab_size=32,
            hard_vocab_limit=False,
            normalization_rule_tsv=scratch / "rules.tsv",
            minloglevel=2,
        )
        folders.append({name: model.getvalue()})
    for files in folders:
        yield "tokenizer", sections(files | {"text": TEXT})


def text_seeds():
    snippets = (ROOT / "tests" / "templates" / "snippets.txt").read_text()
    for line in snippets.split("\n# ")[1].splitlines()[1:]:
        parts = {"template": line.replace("⏎", "\n"), "variables": random_templates.VARIABLES}
        yield "jinja", sections(parts)
    for template, reply in REPLIES.items():
        yield "reply", sections({"template": template, "tools": TOOLS, "reply": reply})
    steps = [
        {"step": i, "routed": {"0": [i % 3, 4], "2": [1]}, "rows": {"2": [i + 1]}} for i in range(6)
    ]
    lines = [{"meta": {"version": 1, "n_experts": 8}}, *steps]
    yield "trace", "\n".join(map(json.dumps, lines)).encode()


def request_seeds():
    sampling = {"temperature": 0.5, "top_p": 0.9, "top_k": 2, "min_p": 0.1, "seed": 1}
    openai = sampling | {"model": "model", "n": 2, "stop": ["a"], "logit_bias": {"1": -1}}
    openai |= {"max_tokens": 3, "frequency_penalty": 1, "ignore_eos": True}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    messages = [
        conversations.turn("developer", conversations.parts("a", "b")),
        conversations.turn("user", "ab"),
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [
                {"id": "1", "type": "function", "function": {"name": "f", "arguments": ARGUMENTS}}
            ],
        },
        {"role": "tool", "tool_call_id": "1", "content": "b"},
    ]
    chat = {"messages": messages, "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}}
    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": ARGUMENTS}
    items = [call, {"type": "function_call_output", "call_id": "1", "output": "b"}]
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    turns = [
        conversations.turn("user", "ab"),
        conversations.turn("assistant", [use]),
        conversations.turn("user", [{"type": "tool_result", "tool_use_id": "1", "content": "b"}]),
    ]
    for route, body in [
        ("completions", openai | {"prompt": ["ab", "b"], "echo": True, "logprobs": 1}),
        ("completions", streamed | {"prompt": [[1, 2]], "return_token_ids": True}),
        ("chat", openai | chat | {"tool_choice": "auto", "logprobs": True, "top_logprobs": 1}),
        ("chat", streamed | chat),
        ("responses", {"input": [turns[0], *items], "tools": [{"type": "custom", "name": "f"}]}),
        ("responses", {"input": "ab", "text": {"format": {"type": "json_object"}}, "stream": True}),
        ("messages", {"messages": turns, "tools": [{"name": "f", "input_schema": {}}]}),
        ("messages", {"messages": turns[:1], "system": "a", "max_tokens": 3, "stream": True}),
        ("generate", {"prompts": ["a"], "generation_params": sampling | {"stop_tokens": [1]}}),
        ("tokenize", {"prompt": "ab", "add_special_tokens": False}),
    ]:
        reply = REPLIES["<tool_call><think>"]
        yield "request", sections({"route": route, "body": body, "reply": reply})


def write_seeds(folder):
    """Makes a folder for each target."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        seeds = [*checkpoint_seeds(scratch), *torch_seeds(scratch), *tokenizer_seeds(scratch)]
    for number, (target, seed) in enumerate([*seeds, *text_seeds(), *request_seeds()]):
        (folder / target).mkdir(parents=True, exist_ok=True)
        (folder / target / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
