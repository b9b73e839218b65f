"""The examples in the pages on the APIs run, as they stand, against a real model."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.paths import PROGRAMS, REAL_MOE, examples, real_model
from tests.support.server import PATIENCE, serve

# What each example of a page must print, in order.
OUTPUTS = {
    "agents.md": [r'"output_text".*Paris', r'"type":"text","text":"[^"]*Paris'],
    "api.md": [r'(?s)"text": .*FINISH_REASON_LENGTH'],
    "http.md": [
        r'"content":"[^"]*Paris',
        r"(?s)Paris.*Jupiter",
        r'(?s)^get_weather \{"city": ?"Oslo"\}\n.*(?i:sleet)',
        r'(?s)^data: \{"index":.*"finish_reason":"length".*data: \[DONE\]',
        r'"tokens":\[\d+,\d+\]',
    ],
    "structured.md": [r'capital\\": \\"Paris'],
}


@pytest.fixture(scope="module")
def server():
    real_model(REAL_MOE)
    with serve(
        REAL_MOE, "--max-seq-length", 1024, env={"AMOEBA_HF": str(PROGRAMS / "hf")}
    ) as server:
        yield server


@pytest.mark.parametrize("page", OUTPUTS)
def test_examples(server, page):
    env = {**os.environ, "PATH": f"{PROGRAMS}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    for (language, code), output in zip(examples(page), OUTPUTS[page], strict=True):
        code = code.replace("127.0.0.1:50051", server.address)
        code = code.replace("http://127.0.0.1:8000", server.url)
        runner = ["bash", "-e"] if language == "sh" else [sys.executable]
        printed = subprocess.check_output(
            [*runner, "-c", code], env=env, text=True, timeout=5 * PATIENCE
        )
        assert re.search(output, printed), printed
