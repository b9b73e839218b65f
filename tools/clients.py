"""Runs the recipes of docs/clients.md. Start it with tools/clients.sh."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from tools.serving import ROOT, Server

TIMEOUT_SECONDS = 900
NO_TELEMETRY = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


def recipes() -> dict[str, tuple[str, str]]:
    """By heading: the language and the code."""
    page = (ROOT / "docs" / "clients.md").read_text()
    found = re.findall(r"^### ([^\n]*)\n.*?^```(\w+)\n(.*?)^```", page, re.S | re.M)
    return {heading: (language, code) for heading, language, code in found}


def refusals(server: Server) -> int:
    """How many requests for text have ended in an error."""
    metrics = urllib.request.urlopen(f"{server.url}/metrics").read().decode()
    pattern = r'^amoeba_requests_total\{.*code="(?!OK|CANCELLED).*\} (\d+)'
    return sum(map(int, re.findall(pattern, metrics, re.M)))


def run(language: str, code: str, clients: Path, server: Server) -> bool:
    # The two agents' programs come inside Python packages.
    folders = [clients / "bin", *clients.glob("lib/*/site-packages/codex_cli_bin/bin")]
    folders += clients.glob("lib/*/site-packages/claude_agent_sdk/_bundled")
    runner = ["bash", "-e"] if language == "sh" else ["python"]
    before = refusals(server)
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": ":".join([*map(str, folders), os.defpath]), "HOME": home, **NO_TELEMETRY}
        code = code.replace("http://127.0.0.1:8000", server.url)
        command = ["timeout", str(TIMEOUT_SECONDS), *runner, "-c", code]
        ended = subprocess.run(command, cwd=home, env=env, stdin=subprocess.DEVNULL)
    return ended.returncode == 0 and refusals(server) == before


def main(clients: str, model: str, *headings: str) -> None:
    known = recipes()
    if unknown := set(headings) - set(known):
        sys.exit(f"error: no recipe is headed {unknown.pop()}. There are: {', '.join(known)}")
    failed = []
    with Server(model, "--served-model-name", "local", "--max-seq-length", 65536) as server:
        for heading in headings or known:
            print(f"== {heading}", flush=True)
            start = time.monotonic()
            passed = run(*known[heading], Path(clients), server)
            print(f"== {'ok' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s\n")
            failed += [] if passed else [heading]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
