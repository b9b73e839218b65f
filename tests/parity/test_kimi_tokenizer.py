"""Kimi's tokenizer, as tiktoken.model and in GGUF, against the tokenizers library.

Its vocabulary is not at hand. GPT-2's stands in, since its ids are ranks too.
"""

import base64
import json

import gguf
import pytest
from tokenizers import Regex, Tokenizer
from tokenizers import pre_tokenizers as pre
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tests.parity.test_tokenizers import SHARED, assert_agrees
from tests.support.paths import needs_shared_data
from tests.support.server import amoeba

UPPER, LOWER = (
    rf"[{own}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for own in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
)
WORDS = [
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    for a, b in ("*+", "+*")
]
OTHERS = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
END, END_ID = "<|endoftext|>", 50256

pytestmark = needs_shared_data


@pytest.fixture
def library():
    library = Tokenizer.from_file(str(SHARED / "gpt2" / "tokenizer.json"))
    split = pre.Split(Regex("|".join([r"\p{Han}+", *WORDS, OTHERS])), "isolated")
    library.pre_tokenizer = pre.Sequence([split, pre.ByteLevel(False, use_regex=False)])
    return library


def write_tiktoken(library, folder, change=lambda lines: lines, name="TikTokenTokenizer"):
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    pieces = (bytes(map(byte_of.get, library.id_to_token(i))) for i in range(END_ID))
    lines = [f"{base64.b64encode(piece).decode()} {i}" for i, piece in enumerate(pieces)]
    (folder / "tiktoken.model").write_text("".join(f"{line}\n" for line in change(lines)))
    config = {
        "tokenizer_class": name,
        "added_tokens_decoder": {END_ID: {"content": END, "special": True}},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("end", ["", "\r"])
def test_tiktoken_model(library, tmp_path, end):
    write_tiktoken(library, tmp_path, lambda lines: [line + end for line in lines])
    assert_agrees(tmp_path, library)


def test_gguf(library, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "kimi.gguf", "deepseek2")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("kimi-k2")
    writer.add_token_list([library.id_to_token(i) for i in range(END_ID + 1)])
    writer.add_token_types([gguf.TokenType.NORMAL] * END_ID + [gguf.TokenType.CONTROL])
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(library.to_str())["model"]["merges"]]
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert_agrees(tmp_path, library)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"change": lambda lines: [*lines, "no base64! 7"]}, "line 50257 is not a piece"),
        ({"change": lambda lines: [*lines, "YWJjZA== 7"]}, "repeats the rank 7"),
        ({"change": lambda lines: [*lines, "YWJjZA== -1"]}, "-1"),
        ({"change": lambda lines: lines[1:]}, "no piece for the byte 33"),
        ({"name": "QWenTokenizer"}, '"QWenTokenizer" is not supported'),
    ],
)
def test_a_file_that_would_change_the_text_is_refused(library, tmp_path, how, message):
    write_tiktoken(library, tmp_path, **how)
    result = amoeba("tokenize", tmp_path, stdin="Hi")
    assert result.returncode == 1 and message in result.stderr
