"""Compares the tokenizers with the tokenizers, sentencepiece and transformers libraries."""

import json
import random
import re
import shutil
import subprocess

import gguf
import pytest
import sentencepiece
import transformers
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tests.support.paths import (
    BIN,
    REAL_DENSE,
    REAL_MOE,
    SHARED_DATA,
    needs_shared_data,
    real_model,
    writers,
)

SHARED = SHARED_DATA / "tokenizers"

FRAGMENTS = [
    *("the", "Hello", "WORLD", "camelCase", "don't", "I'LL", "they've", "x86_64", "aaaaaaa"),
    *("Führer", "naïve", "İstanbul", "Straße", "Tiếng Việt", "ΟΔΟΣ", "привет", "Ünïcödé"),
    *("歪", "生活的真谛是", "こんにちは", "カタカナ", "ｶﾞｷﾞ", "한국어", "\u1112\u1161\u11ab", "、。"),
    *("مرحبا", "שָׁלוֹם", "नमस्ते", "สวัสดี", "e\u0301", "a\u0323\u0307", "o\u0307\u0323", "\u212b"),
    *(
        "🦙",
        "👨\u200d👩\u200d👧",
        "🇫🇷",
        "❤\ufe0f",
        "ﬁ",
        "½",
        "²",
        "Ⅷ",
        "Ｗｉｄｅ",
        "…",
        "™",
        "\ufdfa",
    ),
    *("0", "42", "1234567", "3.14", "٣٤٥", "$", "€", "!!!", "?", ",", "--", "(a+b)", "`|~^", "«»"),
    *(" ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\u2028", "\x85"),
    *("\u180e", "\u200b", "\ufeff", "\u00ad", "\x00", "\x1f", "▁", "Ġ", "<0x41>", "<", "/\n"),
]
# Assigned long ago, so that libraries built on different versions of Unicode agree on them.
BLOCKS = [(0x20, 0x24F), (0x300, 0x34E), (0x400, 0x4FF), (0x2000, 0x2064), (0x3041, 0x3096)]
BLOCKS += [(0x4E00, 0x9FA5), (0xAC00, 0xD7A3), (0xFF01, 0xFF9F), (0x1F600, 0x1F64F)]


COMBINING = "[\u0300-\u036f\u1100-\u11ff\u200c\u200d\ufe0f\uff9e\uff9f]"


def seeded_texts(seed, count, extra=()):
    rng = random.Random(seed)

    def fragment():
        kind = rng.random()
        if extra and kind < 0.15:
            return rng.choice(extra)
        if kind < 0.3:
            block = rng.choice(BLOCKS)
            return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 4)))
        return rng.choice(FRAGMENTS) + rng.choice(["", " "])

    return ["", *("".join(fragment() for _ in range(rng.randint(1, 14))) for _ in range(count))]


def ask(model, requests):
    """The replies of tests/programs/tokenizer_batch.cc."""
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    result = subprocess.run(
        [BIN / "tests" / "programs" / "tokenizer_batch", model],
        input=lines,
        capture_output=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr.decode()
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_agrees(model, library, count=300):
    """Checks `model` against a `tokenizers.Tokenizer`."""
    added = [token.content for token in library.get_added_tokens_decoder().values()]
    cases = []
    for text in seeded_texts(1, count, added):
        plain = library.encode(text, add_special_tokens=False).ids
        ids = library.encode(text).ids
        cases.append(({"text": text}, {"ids": plain, "with_special": ids}))
        for skip in (False, True):
            cases.append(({"ids": ids, "skip": skip}, {"text": library.decode(ids, skip)}))
    # Ids as a model might sample them. The library spoils a whole run of byte pieces when one of
    # them is stray, which no streaming decoder can do, so those are left out.
    rng = random.Random(2)
    size = library.get_vocab_size()
    for _ in range(count):
        ids = [rng.randrange(size + 2) for _ in range(6)]
        ids = [i for i in ids if not (library.id_to_token(i) or "").startswith("<0x")]
        cases.append(({"ids": ids, "skip": True}, {"text": library.decode(ids, True)}))
    replies = ask(model, [request for request, _ in cases])
    for (request, expected), reply in zip(cases, replies, strict=True):
        assert reply == expected, ascii(request)


def assert_agrees_with_its_file(folder):
    assert_agrees(folder, Tokenizer.from_file(str(folder / "tokenizer.json")))


# The library refuses the tokenizer.json of llama-2, whose no-break spaces have been made plain.
@needs_shared_data
@pytest.mark.parametrize("name", ["gpt2", "granite-3.1-moe", "mixtral-8x7b"])
def test_public_tokenizer_json(name):
    assert_agrees_with_its_file(SHARED / name)


def test_gemma_gguf_gives_the_ids_that_llama_cpp_recorded_from_transformers():
    path = writers() / "llama.cpp" / "models" / "ggml-vocab-gemma-4.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    ids = [[int(word) for word in line.split()] for line in lines]
    assert len(texts) > 40
    assert [reply["ids"] for reply in ask(path, [{"text": text} for text in texts])] == ids
    decoded = ask(path, [{"ids": each, "skip": False} for each in ids])
    assert [reply["text"] for reply in decoded] == texts


@needs_shared_data
def test_t5_cleans_up_spaces_only_if_its_config_asks(tmp_path):
    shutil.copy(SHARED / "t5" / "tokenizer.json", tmp_path)
    assert_agrees_with_its_file(tmp_path)

    library = transformers.AutoTokenizer.from_pretrained(SHARED / "t5")
    rng = random.Random(0)
    parts = [" ", " ", " ", ".", "?", "!", ",", "'", "'", "n", "t", "m", "s", "ve", "re"]
    encoded = [library.encode("".join(rng.choices(parts, k=12))) for _ in range(300)]
    assert ask(SHARED / "t5", [{"ids": ids, "skip": True} for ids in encoded]) == [
        {"text": library.decode(ids, skip_special_tokens=True)} for ids in encoded
    ]


@pytest.mark.parametrize("name", [REAL_MOE, REAL_DENSE])
def test_real_model(name):
    assert_agrees_with_its_file(real_model(name))


@pytest.fixture(scope="module")
def bpe():
    """The vocabulary and merges of a model trained on unsplit text, so that every cut shows."""
    tokenizer = Tokenizer(models.BPE())
    corpus = seeded_texts(3, 400)
    corpus += [text.replace(" ", "▁") for text in corpus]
    trainer = trainers.BpeTrainer(
        vocab_size=2500,
        special_tokens=["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))],
        initial_alphabet=pre.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def assert_saved_agrees(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    assert_agrees_with_its_file(folder)


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
SCHEMES = ["always", "first", "never"]
LLAMA_DECODER = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
KIMI = r"[\p{Han}]+|[\p{L}&&[^\p{Han}]]+|\u200D|^\s|\S$"


def wrapped(name):
    return processors.TemplateProcessing(
        single=f"{name} $A <unk> {name}", special_tokens=[("<unk>", 0), (name, len(name))]
    )


COMPONENTS = {
    "normalizer": {
        **{name: getattr(norm, name)() for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"]},
        "accents": norm.Sequence([norm.NFD(), norm.StripAccents()]),
        "strip": norm.Strip(),
        "strip right": norm.Strip(left=False),
        "regex": norm.Replace(Regex(r" {2,}|\s+\z"), "▁"),
        "llama": norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
    },
    "pre_tokenizer": {
        **{
            f"split {behavior} {invert}": pre.Split(Regex(r"\s|\p{Lu}"), behavior, invert)
            for behavior in BEHAVIORS
            for invert in (False, True)
        },
        **{
            f"metaspace {scheme} {split}": pre.Metaspace(prepend_scheme=scheme, split=split)
            for scheme in SCHEMES
            for split in (False, True)
        },
        "literal": pre.Split(".", "merged_with_previous"),
        "empty matches": pre.Split(Regex(r"(?=(\d{3})+(?!\d))|a*"), "isolated"),
        "nested class": pre.Split(Regex(BLOOM), "isolated"),
        "intersection": pre.Split(Regex(KIMI), "isolated"),
        "digits": pre.Digits(individual_digits=False),
        "each digit": pre.Digits(individual_digits=True),
        "punctuation": pre.Punctuation(),
        "punctuation runs": pre.Punctuation("contiguous"),
        "whitespace": pre.Whitespace(),
        "first after a split": pre.Sequence(
            [pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]
        ),
        "prefix space": pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)]),
        "no regex": pre.ByteLevel(add_prefix_space=False, use_regex=False),
    },
    "post_processor": {
        "template": wrapped("<s>"),
        "sequence": processors.Sequence([processors.ByteLevel(), wrapped("<s>")]),
        "roberta": processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
    },
    "decoder": {
        **{f"metaspace {s}": decoders.Metaspace(prepend_scheme=s) for s in SCHEMES},
        "gemma": decoders.Sequence(LLAMA_DECODER),
        "llama": decoders.Sequence([*LLAMA_DECODER, decoders.Strip(" ", left=1)]),
        "byte level": decoders.ByteLevel(),
    },
}


@pytest.mark.parametrize(
    ("stage", "name"), [(stage, name) for stage in COMPONENTS for name in COMPONENTS[stage]]
)
def test_component(stage, name, bpe, tmp_path):
    tokenizer = Tokenizer(models.BPE(*bpe, byte_fallback=True))
    tokenizer.add_special_tokens(["<|stop|>"])
    setattr(tokenizer, stage, COMPONENTS[stage][name])
    assert_saved_agrees(tokenizer, tmp_path)


@pytest.mark.parametrize(
    "options",
    [{}, {"unk_token": "<unk>"}, {"unk_token": "<unk>", "fuse_unk": True}, {"ignore_merges": True}],
    ids=str,
)
def test_bpe_option(options, bpe, tmp_path):
    vocab, merges = bpe
    # With merges missing, some pieces can only be reached by ignoring merges.
    tokenizer = Tokenizer(models.BPE(vocab, merges[::2], **options))
    tokenizer.pre_tokenizer = pre.WhitespaceSplit()
    assert_saved_agrees(tokenizer, tmp_path)


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(byte_fallback, bpe, tmp_path):
    rng = random.Random(4)
    pieces = [(piece, -rng.randint(1, 12) / 2) for piece in sorted(bpe[0], key=bpe[0].get)]
    tokenizer = Tokenizer(models.Unigram(pieces, 0, byte_fallback))
    tokenizer.pre_tokenizer = pre.Metaspace()
    assert_saved_agrees(tokenizer, tmp_path)


@pytest.mark.parametrize("normalized", [False, True])
def test_added_token_options(normalized, bpe, tmp_path):
    tokenizer = Tokenizer(models.BPE(*bpe, byte_fallback=True))
    tokenizer.normalizer = norm.Sequence([norm.NFKC(), norm.Lowercase()])
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first")
    options = {
        "<L>": {"lstrip": True},
        "<R>": {"rstrip": True},
        # In lower case, because the library does not skip a special token that normalizing changes.
        "<lr>": {"lstrip": True, "rstrip": True, "special": True},
        "Word": {"single_word": True},
        "<L><R>": {},
        "Hell": {},
    }
    tokenizer.add_tokens([AddedToken(t, normalized=normalized, **o) for t, o in options.items()])
    assert_saved_agrees(tokenizer, tmp_path)


@needs_shared_data
@pytest.mark.parametrize("name", ["llama-2", "mistral-v3", "mixtral-8x7b"])
def test_sentencepiece(name, tmp_path):
    path = shutil.copy(SHARED / name / "tokenizer.model", tmp_path)
    library = sentencepiece.SentencePieceProcessor(model_file=str(path))
    texts = seeded_texts(5, 300)
    encoded = library.encode(texts)
    assert ask(tmp_path, [{"text": text} for text in texts]) == [
        {"ids": ids, "with_special": [library.bos_id(), *ids]} for ids in encoded
    ]
    assert ask(tmp_path, [{"ids": ids, "skip": True} for ids in encoded]) == [
        {"text": library.decode(ids)} for ids in encoded
    ]


@pytest.fixture(scope="module")
def spiece(tmp_path_factory):
    """A small unigram model, trained with T5's settings."""
    prefix = tmp_path_factory.mktemp("spiece") / "spiece"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(seeded_texts(3, 400)),
        model_prefix=prefix,
        vocab_size=1500,
        hard_vocab_limit=False,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    )
    return prefix.with_suffix(".model")


def test_t5_folder_with_only_sentencepiece(spiece, tmp_path):
    shutil.copy(spiece, tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "T5Tokenizer", "extra_ids": 7}'
    )
    texts = [
        "The <extra_id_0> walks  in<extra_id_6>.</s>",
        "Straße 42 Ｗｉｄｅ",
        "<extra_id_7>",
        "",
    ]
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"]
    assert [r["with_special"] for r in ask(tmp_path, [{"text": t} for t in texts])] == expected


def test_t5_gguf_vocabulary(spiece, tmp_path):
    proto = sentencepiece_model_pb2.ModelProto.FromString(spiece.read_bytes())
    writer = gguf.GGUFWriter(tmp_path / "t5.gguf", "t5")
    writer.add_tokenizer_model("t5")
    writer.add_token_list([piece.piece for piece in proto.pieces] + ["[PAD1500]"])
    writer.add_token_scores([piece.score for piece in proto.pieces] + [-1000.0])
    writer.add_token_types([piece.type for piece in proto.pieces] + [gguf.TokenType.UNUSED])
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_precompiled_charsmap(proto.normalizer_spec.precompiled_charsmap)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    library = sentencepiece.SentencePieceProcessor(model_file=str(spiece))
    # On combining marks Amoeba follows the tokenizers library, which departs from sentencepiece.
    texts = [t for t in seeded_texts(5, 400) if not re.search(COMBINING, t)]
    replies = ask(tmp_path, [{"text": text} for text in texts])
    for reply, ids in zip(replies, library.encode(texts), strict=True):
        # A run such as "aaa" has cuts of equal score, between which only rounding chooses.
        assert sorted(reply["ids"]) == sorted(ids)
        assert library.decode(reply["ids"]) == library.decode(ids)
        assert reply["with_special"] == [*reply["ids"], library.eos_id()]


def load_with_transformers(folder):
    """Also checks what the folder says besides its vocabulary."""
    library = transformers.AutoTokenizer.from_pretrained(folder)
    templates = library.chat_template or {}
    assert ask(folder, [{}]) == [
        {
            "chat_templates": {"default": templates} if isinstance(templates, str) else templates,
            "special_tokens": library.special_tokens_map,
            "eos_tokens": [library.eos_token_id],
        }
    ]
    return library


def copy_with_config(name, files, folder, **changes):
    for file in files:
        shutil.copy(SHARED / name / file, folder)
    config = json.loads((SHARED / name / "tokenizer_config.json").read_text()) | changes
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@needs_shared_data
def test_vocab_and_merges():
    folder = SHARED / "qwen2.5"
    assert_agrees(folder, load_with_transformers(folder).backend_tokenizer)


@needs_shared_data
def test_vocab_and_merges_with_the_older_config_files(tmp_path):
    Tokenizer.from_file(str(SHARED / "gpt2" / "tokenizer.json")).model.save(str(tmp_path))
    changes = {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "add_prefix_space": True}
    copy_with_config("gpt2", [], tmp_path, **changes)
    (tmp_path / "added_tokens.json").write_text('{"<end>": 50257, "<tool>": 50258}')
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": "<end>"}')
    assert_agrees(tmp_path, load_with_transformers(tmp_path).backend_tokenizer)


@needs_shared_data
@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("tokenizer.model", {"legacy": True}),
        ("tokenizer.model", {"legacy": False, "add_bos_token": False, "add_eos_token": True}),
        ("tokenizer.model", {"add_prefix_space": False}),
        ("tokenizer.json", {"add_bos_token": False, "add_eos_token": True}),
    ],
    ids=str,
)
def test_config_flags(file, changes, tmp_path):
    copy_with_config("mixtral-8x7b", [file], tmp_path, **changes)
    library = load_with_transformers(tmp_path)
    # No leading or doubled spaces: there transformers 5 departs from sentencepiece.
    texts = ["<s>[INST] 歪 is askew [/INST]</s>Yes.<s></s>\n🦙", "Hello world", ""]
    replies = ask(tmp_path, [{"text": text} for text in texts])
    assert [reply["with_special"] for reply in replies] == library(texts)["input_ids"]


@needs_shared_data
def test_named_templates_and_tokens(tmp_path):
    templates = [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]
    changes = {"image_token": "<fim_pad>", "extra_special_tokens": {"audio_token": "<filename>"}}
    copy_with_config(
        "granite-3.1-moe", ["tokenizer.json"], tmp_path, chat_template=templates, **changes
    )
    assert set(load_with_transformers(tmp_path).chat_template) == {"default", "tool_use"}

    (tmp_path / "chat_template.jinja").write_bytes(b"c\r\nd\n")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "rag.jinja").write_text("e")
    assert set(load_with_transformers(tmp_path).chat_template) == {"default", "rag"}
