"""Chat templates render byte for byte as in transformers, or fail where they fail there."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from tests.support.paths import BIN, SHARED_DATA, needs_shared_data, writers
from tests.templates import conversations, random_templates

SNIPPETS = Path(__file__).parent.parent / "templates" / "snippets.txt"
# Jinja passes escapes such as \q on to Python, which warns of them.
pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")


def render(sources, variables):
    """For each template, a list with {"text": ...} or {"error": ...} for each set of variables."""
    jobs = [json.dumps({"template": source, "variables": variables}) for source in sources]
    output = subprocess.check_output(
        [BIN / "tests" / "programs" / "template_batch"], input="\n".join(jobs).encode()
    )
    return [json.loads(line) for line in output.splitlines()]


def reference(source, variables):
    try:
        return {"text": _compile_jinja_template(source).render(**variables)}
    except Exception as error:
        return {"error": str(error)}


def differences(sources, variables):
    """The cases that differ, and the share of all cases that render."""
    found, rendered = [], 0
    for source, results in zip(sources, render(sources, variables), strict=True):
        for each, result in zip(variables, results, strict=True):
            expected = reference(source, each)
            if result.get("text") != expected.get("text"):
                # The clock may have moved on under a template that prints it.
                [[result]], expected = render([source], [each]), reference(source, each)
            if result.get("text") != expected.get("text"):
                found.append({"template": source, "expected": expected, "got": result})
            rendered += "text" in expected
    return found, rendered / (len(sources) * len(variables))


@needs_shared_data
@pytest.mark.parametrize(
    "path", sorted(SHARED_DATA.glob("chat_templates/**/*.jinja")), ids=lambda path: path.stem
)
def test_real_template(path):
    found, _ = differences([path.read_text()], conversations.VARIABLES)
    assert found == []


@pytest.mark.parametrize(
    "name", ["MiniMax-M2", "MiniMax-M3", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "StepFun3.5-Flash"]
)
def test_recent_template(name):
    path = writers() / "llama.cpp" / "models" / "templates" / f"{name}.jinja"
    found, rendered = differences([path.read_text()], conversations.VARIABLES)
    assert found == []
    assert rendered > 0.3


@needs_shared_data
def test_templates_of_tokenizer_configs():
    paths = SHARED_DATA.glob("tokenizers/**/tokenizer_config.json")
    sources = {json.loads(path.read_text()).get("chat_template") for path in paths} - {None}
    found, rendered = differences(sorted(sources), conversations.VARIABLES)
    assert found == []
    assert rendered > 0.3


@pytest.mark.parametrize(("heading", "share"), [("These render.", 1), ("These fail.", 0)])
def test_snippets(heading, share):
    _, *parts = re.split(r"^# (These .*)\n", SNIPPETS.read_text(), flags=re.MULTILINE)
    lines = parts[parts.index(heading) + 1].splitlines()
    sources = [line.replace("⏎", "\n") for line in lines]
    assert differences(sources, [random_templates.VARIABLES]) == ([], share)


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda rng: f"{{{{ [{random_templates.expression(rng, rng.choice([1, 2]))}] }}}}", 4000),
        (lambda rng: random_templates.layout(rng, 2), 500),
        (lambda rng: random_templates.program(rng, 2), 300),
    ],
    ids=["expressions", "white space", "scopes"],
)
def test_random_templates(make, count):
    rng = random.Random(1)
    found, rendered = differences([make(rng) for _ in range(count)], [random_templates.VARIABLES])
    assert found == []
    assert rendered > 0.25
