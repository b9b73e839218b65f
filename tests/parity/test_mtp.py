"""An MTP layer drafts what transformers' does, from a folder and from llama.cpp's converter."""

import subprocess
import sys

import pytest
import torch

from tests.checkpoints import load_reference
from tests.checkpoints.mtp import FAMILIES, make_with_mtp
from tests.support.paths import BIN, ROOT

TOKENS = torch.randint(256, (50,), generator=torch.Generator().manual_seed(0)).tolist()
PREFILL = 30


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    made = {family: make_with_mtp(family, tmp_path_factory.mktemp(family)) for family in FAMILIES}
    folders = [folder for folder, _ in made.values()]
    subprocess.run(
        [sys.executable, "-m", "tests.checkpoints.convert", *folders], cwd=ROOT, check=True
    )
    for folder in folders:
        (folder / "model.gguf").rename(folder.parent / "model.gguf")
    return made


def expected_draft(model, layer, tokens, length):
    """Tokens with their probabilities. Each further one takes the layer's own last state."""
    states = model.model(torch.tensor([tokens[:-1]])).last_hidden_state
    inputs, draft = tokens[1:], []
    for _ in range(length):
        embedded, places = (
            model.model.embed_tokens(torch.tensor([inputs])),
            torch.arange(len(inputs))[None],
        )
        axes = places.expand(3, 1, -1) if "qwen" in model.config.model_type else places
        mask = torch.full((1, 1, len(inputs), len(inputs)), -torch.inf).triu(1)
        last = layer(embedded, states, model.model.rotary_emb(embedded, axes), mask, places, None)[
            :, -1:
        ]
        chance, token = model.lm_head(last)[0, 0].softmax(0).max(0)
        draft += [token.item(), chance.item()]
        inputs, states = [*inputs, token.item()], torch.cat([states, last], dim=1)
    return draft


@pytest.mark.parametrize(
    ("family", "form", "backend"),
    [
        *((family, "model", "cpu") for family in FAMILIES),
        # The converter leaves DeepSeek-V3's out.
        *((family, "model.gguf", "cpu") for family in ("glm4_moe", "qwen3_5_moe_text")),
        ("glm4_moe", "model", "cuda"),
    ],
)
def test_drafts_equal_transformers(models, family, form, backend, tmp_path):
    folder, layer = models[family]
    program = "dump_emulated_logits" if backend == "cuda" else "dump_logits"
    command = [BIN / "tests" / "programs" / program, folder.parent / form, "--backend", backend]
    command += ["--tokens", ",".join(map(str, TOKENS)), "--prefill", str(PREFILL)]
    printed = subprocess.check_output(
        [*command, "--mtp_drafts", "3", "--output", tmp_path / "logits"], text=True
    )
    drafts = [list(map(float, line.split())) for line in printed.splitlines()]
    assert len(drafts) == len(TOKENS) - PREFILL and max(map(len, drafts)) == 2 * 3

    model = load_reference(folder)
    alike = [
        draft
        == pytest.approx(expected_draft(model, layer, TOKENS[: end + 1], len(draft) // 2), abs=0.02)
        for end, draft in enumerate(drafts, PREFILL)
    ]
    # Rounded keys and values may change the experts of a few tokens.
    assert sum(alike) >= 0.85 * len(alike)
