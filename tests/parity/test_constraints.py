"""Whatever a grammar lets through, `jsonschema` and `re` accept.

The texts are random walks within the masks, which is the worst that a model could do.
"""

import json
import random
import re
import subprocess

import jsonschema
import pytest

from tests.checkpoints import vocabulary
from tests.support.paths import BIN, SHARED_DATA, needs_shared_data

TEXT, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bytes")
    vocabulary.write_tokenizer(folder)
    pipe = subprocess.PIPE
    command = [BIN / "tests/programs/constraint_walk", folder]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as program:

        def ask(**request):
            print(json.dumps(request), file=program.stdin, flush=True)
            return json.loads(program.stdout.readline())

        yield ask


def values(answer, schema):
    """The replies as JSON values, each of which has been validated."""
    kind = jsonschema.validators.validator_for(schema)
    found = [json.loads(reply["text"]) for reply in answer.get("replies", [])]
    for value in found:
        kind(schema).validate(value)
    return found


@needs_shared_data
def test_the_public_schemas_are_accepted_and_hold(walk):
    files = sorted((SHARED_DATA / "schemas").glob("*.json"))
    schemas = [json.loads(file.read_text()) for file in files]
    finished = [values(walk(schema=schema, walks=10), schema) for schema in schemas]
    assert sum(map(bool, finished)) >= 0.9 * len(files)


# With a test that some value must pass, so that no grammar is narrower than it should be.
SCHEMAS = [
    ({"type": "string", "minLength": 2, "maxLength": 5}, lambda v: '"' in v or "\t" in v),
    ({"type": "string", "pattern": r"^\w+\W\S\.json$", "maxLength": 12}, lambda v: len(v) > 9),
    ({"type": "string", "pattern": "^https://"}, lambda v: len(v) > 9),
    ({"type": "string", "not": {"enum": ["", "a", "]"]}}, lambda v: v.startswith("]")),
    (
        {"type": "integer", "minimum": -20, "exclusiveMaximum": 48, "multipleOf": 16},
        lambda v: v < 0,
    ),
    ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.5}, lambda v: v < 0.5),
    (
        {"type": "array", "items": {"enum": [1, "a", None]}, "uniqueItems": True, "minItems": 2},
        lambda v: len(v) == 3,
    ),
    ({"prefixItems": [TEXT, INTEGER], "items": False, "type": "array"}, lambda v: len(v) == 2),
    ({"type": "array", "contains": {"const": 7}, "maxItems": 3}, lambda v: len(v) == 3),
    (
        {
            "allOf": [
                {"properties": {"a": INTEGER}},
                {"properties": {"a": {"minimum": 5}}, "required": ["a", "b"]},
            ],
            "type": "object",
        },
        lambda v: True,
    ),
    (
        {"oneOf": [closed(kind={"const": "a"}, x=TEXT), closed(kind={"const": "b"}, x=INTEGER)]},
        lambda v: v["kind"] == "b",
    ),
    (
        {"properties": {"a": TEXT, "b": TEXT}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        lambda v: "b" in v,
    ),
    ({"properties": {"a": TEXT, "b": TEXT}, "dependentRequired": {"a": ["b"]}}, lambda v: "a" in v),
    (
        {
            **closed(k={"enum": [1, 2]}, v={}),
            "if": {"properties": {"k": {"const": 1}}},
            "then": {"properties": {"v": TEXT}},
            "else": {"properties": {"v": INTEGER}},
        },
        lambda v: v["k"] == 2,
    ),
    (
        {
            "properties": {"a": INTEGER},
            "additionalProperties": TEXT,
            "maxProperties": 2,
            "minProperties": 1,
        },
        lambda v: len(v) == 2,
    ),
    (
        {
            "type": "object",
            "patternProperties": {"^x-": INTEGER, "^y": TEXT},
            "additionalProperties": False,
        },
        lambda v: any(k[0] == "y" for k in v),
    ),
    (
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER},
        lambda v: len(v) == 2,
    ),
    (
        {
            "$defs": {"a/b": closed(next={"anyOf": [{"$ref": "#/$defs/a~1b"}, {"type": "null"}]})},
            "$ref": "#/$defs/a~1b",
        },
        lambda v: v["next"],
    ),
    (
        {
            "$schema": "http://json-schema.org/draft-04/schema#",
            "type": "integer",
            "minimum": 1,
            "maximum": 3,
            "exclusiveMinimum": True,
        },
        lambda v: v == 2,
    ),
    ({"enum": [{"a": [1, "é\n"]}, "x", 2.5], "type": ["object", "number"]}, lambda v: v != 2.5),
]


@pytest.mark.parametrize(("schema", "is_wanted"), SCHEMAS)
def test_a_keyword_is_enforced_and_leaves_room(walk, schema, is_wanted):
    answer = walk(schema=schema, walks=150)
    assert any(map(is_wanted, values(answer, schema))), answer.get("error")


@pytest.mark.parametrize("name", ["date", "email", "ipv4", "ipv6", "uuid"])
def test_a_format_is_enforced(walk, name):
    found = values(walk(schema={"type": "string", "format": name}, walks=100), TEXT)
    assert found
    for value in found:
        jsonschema.FormatChecker().check(value, name)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (closed(a={"type": "array", "uniqueItems": True}), '"uniqueItems" at #/properties/a'),
        ({"type": "number", "multipleOf": 0.01}, '"multipleOf"'),
        (
            {"type": "string", "pattern": "^(?!a)"},
            '"pattern" at #, which cannot be enforced: lookaround',
        ),
        ({"$ref": "https://example.com/other.json"}, '"$ref"'),
        ({"$ref": "#"}, '"$ref"'),
        ({"type": "text"}, '"type"'),
        ({"type": "object", "required": "a"}, '"required"'),
        ({"type": "string", "not": {"pattern": "a"}}, "#/not"),
        ({"allOf": [TEXT, INTEGER]}, "allows no value"),
        ({"type": "string", "pattern": "((((a{99}){99}){99}){99}){99}"}, "too large"),
    ],
)
def test_what_cannot_be_enforced_is_named(walk, schema, words):
    assert words in walk(schema=schema)["error"]


def random_schema(draw, depth):
    def inner():
        return random_schema(draw, depth - 1)

    def names():
        return draw.sample("abc", draw.randint(0, 2))

    keywords = {
        "type": lambda: draw.sample(["object", "array", "string", "integer", "number", "null"], 2),
        "enum": lambda: draw.sample([1, 2.5, "a", "bc", None, True, [1], {"a": 1}, {}], 4),
        "const": lambda: draw.choice([1, "a", {"a": "a"}]),
        "pattern": lambda: draw.choice(["^a", "c$", "^[a-c]+$", "b|^$"]),
        "required": names,
        "dependentRequired": lambda: {"a": names()},
        "uniqueItems": lambda: True,
        "multipleOf": lambda: 2,
    }
    counts = [
        end + what for end in ("min", "max") for what in ("imum", "Length", "Items", "Properties")
    ]
    keywords |= dict.fromkeys([*counts, "exclusiveMinimum"], lambda: draw.randint(0, 3))
    if depth > 0:
        keywords |= dict.fromkeys(
            ["allOf", "anyOf", "oneOf", "prefixItems"], lambda: [inner(), inner()]
        )
        single = "not if then else items contains additionalProperties propertyNames"
        keywords |= dict.fromkeys(single.split(), inner)
        keywords["properties"] = lambda: {name: inner() for name in names()}
        keywords["patternProperties"] = lambda: {draw.choice(["^a", "b"]): inner()}
    if draw.random() < 0.1:
        return draw.random() < 0.5
    weights = [
        4 if name in ("type", "properties", "required", "oneOf", "not") else 1 for name in keywords
    ]
    return {name: keywords[name]() for name in draw.choices(list(keywords), weights, k=3)}


def test_random_schemas_hold(walk):
    schemas = [random_schema(random.Random(seed), 3) for seed in range(400)]
    finished = [values(walk(schema=schema, walks=12), schema) for schema in schemas]
    assert sum(map(bool, finished)) > len(schemas) / 2


@pytest.mark.parametrize(
    "regex",
    [
        r"\d{3}-[^\W\d]{2,}",
        r"(?:é|歪|\x41)+?\.{,2}",
        r"^(a|b*)$|\s\S.[\]\\^-]",
        r"[^a-z\s]{2}{",
        "(a|)(?P<n>b)?",
    ],
)
def test_a_regular_expression_matches_as_in_python(walk, regex):
    texts = {reply["text"] for reply in walk(regex=regex, walks=200)["replies"]}
    assert len(texts) > 3
    assert [text for text in texts if not re.fullmatch(regex, text)] == []


def random_regex(draw, depth):
    if depth == 0:
        return draw.choice(["a", "b", "[ab]", "c"])
    parts = [random_regex(draw, draw.randrange(depth)) for _ in range(2)]
    repeat = draw.choice(["", "?", "*", "+", "{2}", "{1,3}", "{0,2}", "{1,}", "{2,}"])
    return f"({draw.choice(['', '|']).join(parts)}){repeat}"


def test_random_regular_expressions_match_as_in_python(walk):
    for seed in range(150):
        regex = "x" + random_regex(random.Random(seed), 3)
        for form in ({"regex": regex}, {"grammar": f"start: T\nT: /{regex}/"}):
            # Python takes exponential time over longer ones.
            texts = {r["text"] for r in walk(**form, walks=30)["replies"] if len(r["text"]) < 12}
            assert [text for text in texts if not re.fullmatch(regex, text)] == [], form


ARGUMENTS = closed(
    path={"type": "string", "minLength": 1},
    mode={"enum": ["r", "7", 7]},
    tags={"type": "array", "items": closed(n=INTEGER, note={"type": "string", "maxLength": 4})},
    sure={"type": "boolean"},
)
TOOLS = [
    {"type": "function", "function": {"name": "write", "parameters": ARGUMENTS}},
    {"type": "function", "function": {"name": "now", "parameters": closed()}},
]
# What marks each format in a template, and the tags that end its strings.
FORMATS = {
    "<tool_call>": [],
    "<|tool_call|>": [],
    "[TOOL_CALLS]": [],
    "<TOOLCALL>": [],
    "<|python_start|>": [],
    "<｜tool▁calls▁begin｜>": [],
    "<|tool_calls_section_begin|>": [],
    "<|channel|>": ["<|end|>"],
    "<function=": ["\n</parameter>"],
    "<arg_key>": ["</arg_value>"],
    "<minimax:tool_call>": ["</parameter>"],
    "｜DSML｜": ["</｜DSML｜parameter>"],
    "<|tool_call>": ['<|"|>'],
    "]<]minimax[>[": ["]<]minimax[>[</"],
}


@pytest.mark.parametrize("sign", FORMATS)
def test_a_required_call_is_read_back_with_valid_arguments(walk, sign):
    ask = {
        "template": f"{sign} <think>",
        "in_reasoning": True,
        "closers": [*FORMATS[sign], "</think>"],
    }
    replies = walk(tools=TOOLS, must_call=True, walks=80, **ask)["replies"]
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    for reply in replies:
        assert reply["calls"] and not reply["content"], reply["text"]
        for call in reply["calls"]:
            jsonschema.validate(json.loads(call["arguments"]), schemas[call["name"]])
    assert {call["name"] for reply in replies for call in reply["calls"]} == set(schemas)


def test_a_strict_call_amid_free_text_has_valid_arguments(walk):
    replies = walk(tools=TOOLS[:1], template="<tool_call>", closers=["<tool_call>"], walks=200)[
        "replies"
    ]
    assert any(reply["content"] and reply["calls"] for reply in replies)
    assert any(not reply["calls"] for reply in replies)
    for reply in replies:
        assert "<tool_call>" not in reply["content"]
        for call in reply["calls"]:
            jsonschema.validate(json.loads(call["arguments"]), ARGUMENTS)
