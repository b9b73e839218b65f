"""The manual's links, flags and metrics are the real ones, and its commands for any model run."""

import json
import os
import re
import subprocess

import pytest

from tests.support.paths import AMOEBA, PROGRAMS, ROOT, examples
from tests.support.server import LOOPBACK_ONLY, PATIENCE
from tests.support.web import call, post

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
VERBS = ["serve", "run", "prepare", "status", "bench", "plan", "replay", "tokenize", "template"]


def flags_in(text):
    return set(re.findall(r"--\w[\w-]*", text))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", PAGES[path], re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)# ]*)#?([^) ]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


@pytest.mark.parametrize("verb", VERBS)
def test_every_flag_is_described_and_commands_use_no_others(verb):
    manual = "\n".join(PAGES.values()).replace("\\\n", "")
    real = flags_in(subprocess.check_output([AMOEBA, verb, "--help"], text=True))
    assert real - flags_in(manual) == set()
    used = re.findall(rf"\bamoeba {verb} [^`\n]*", manual)
    assert flags_in(" ".join(used)) - real == set()


def test_the_table_of_metrics_is_complete(plain_server):
    post(plain_server, "/v1/completions", prompt="a", max_tokens=1)
    real = re.findall(r"^# TYPE amoeba_(\w+)", call(plain_server.url, "/metrics")[1], re.M)
    table = PAGES[ROOT / "docs" / "operations.md"].partition("## Metrics")[2]
    names = " ".join(re.findall(r"^\| (`.*?) \|", table, re.M))
    assert set(re.findall(r"\w+", names)) == set(real)


@pytest.fixture
def run_example(tiny_moe, plain_server, tmp_path):
    """Gives what a page's one example with some text in it prints, in a folder with MODEL."""
    (tmp_path / "MODEL").symlink_to(tiny_moe)
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    env = {"PATH": f"{AMOEBA.parent}:{PROGRAMS}:{os.defpath}", "CUDA_VISIBLE_DEVICES": "-1"}
    env |= {"HOME": str(tmp_path), **LOOPBACK_ONLY}

    def run(page, text):
        [code] = [code for _, code in examples(page) if text in code]
        code = code.replace("127.0.0.1:50051", plain_server.address)
        code = code.replace("http://127.0.0.1:8080", plain_server.url)
        command = ["bash", "-eo", "pipefail", "-c", code]
        return subprocess.check_output(command, cwd=tmp_path, env=env, timeout=PATIENCE)

    return run


def test_the_examples_of_text(run_example):
    assert json.loads(run_example("text.md", "amoeba tokenize")) == list(b"Hello world")
    assert run_example("templates.md", "amoeba template") == b"<user>Hi"


def test_the_example_of_a_trace(run_example):
    assert b"optimal" in run_example("caching.md", "amoeba replay")


def test_the_example_of_a_load_test(run_example, tmp_path):
    [prompts] = re.findall(r"```json\n(.*?)```", PAGES[ROOT / "docs" / "bench.md"], re.S)
    (tmp_path / "prompts.jsonl").write_text(prompts)
    run_example("bench.md", "amoeba bench")
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
