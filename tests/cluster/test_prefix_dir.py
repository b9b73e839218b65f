"""Prefixes outlast the server, and are used only where they give the same bits."""

import os
import random
import shutil

import pytest
import safetensors.torch

from tests.support.server import amoeba, serve
from tests.support.streams import EXACT, SEEDED, bits

MODELS = {
    name: (name, {"max_position_embeddings": 1024}) for name in ("mixtral", "gpt_oss", "qwen3_next")
}
PROMPT = random.Random(1).choices(range(256), k=310)
SAVED = 288


def answer(model, folder, *flags, prompt=PROMPT, api_key="", **params):
    """From a server of its own: the bits, the cached tokens, and the log."""
    keep = ("--prefix-dir", folder) if folder else ()
    with serve(model, "--threads", 1, *keep, *flags, api_key=api_key) as server:
        [result] = server.generate([prompt], **{"max_new_tokens": 40, **SEEDED, **EXACT, **params})
        server.stop()
        return bits([result]), result.usage.cached_tokens, server.log()


def pages(folder):
    return sorted(folder.glob("amoeba-prefixes/*.page"), key=os.path.getmtime)


@pytest.mark.parametrize("name", MODELS)
def test_a_prompt_and_its_answer_are_found_after_a_restart(tiny, name, tmp_path):
    fresh, cached, _ = answer(tiny(name), tmp_path)
    assert cached == 0
    assert answer(tiny(name), tmp_path, "--workers", 2)[:2] == (fresh, SAVED)
    longer = [*PROMPT, *fresh[0], 1, 2]
    expected = answer(tiny(name), None, prompt=longer)[0]
    assert answer(tiny(name), tmp_path, prompt=longer)[:2] == (expected, 320)


@pytest.mark.parametrize("name", ["gpt_oss", "qwen3_next"])
def test_each_worker_of_a_team_keeps_its_own_part_of_a_prefix(tiny, name, tmp_path):
    team = ["--tensor-parallel-size", 2, "--pipeline-parallel-size", 2]
    fresh, _, _ = answer(tiny(name), tmp_path)
    assert answer(tiny(name), tmp_path, *team)[:2] == (fresh, 0)
    assert answer(tiny(name), tmp_path, *team)[:2] == (fresh, SAVED)


def test_a_single_token_leaves_a_private_prefix_for_its_key_and_salt_alone(tiny_moe, tmp_path):
    answer(tiny_moe, tmp_path, api_key="one", max_new_tokens=1)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
    assert answer(tiny_moe, tmp_path, api_key="two")[1] == 0
    assert answer(tiny_moe, tmp_path, api_key="one", cache_salt="s")[1] == 0
    assert answer(tiny_moe, tmp_path, api_key="one")[1] == SAVED
    count = len(pages(tmp_path))
    answer(tiny_moe, tmp_path, api_key="three", cache_prompt=False)
    assert len(pages(tmp_path)) == count


def test_a_damaged_page_is_computed_again_with_all_after_it_and_mended(tiny_moe, tmp_path):
    fresh, _, _ = answer(tiny_moe, tmp_path)
    fourth = pages(tmp_path)[-4]
    data = bytearray(fourth.read_bytes())
    data[-100] ^= 1
    fourth.write_bytes(data)
    again, cached, log = answer(tiny_moe, tmp_path)
    assert (again, cached) == (fresh, 3 * 32)
    assert f"{fourth} is damaged" in log
    assert answer(tiny_moe, tmp_path)[:2] == (fresh, SAVED)


def test_pages_of_other_weights_or_other_arithmetic_are_not_used(tiny_moe, tmp_path):
    model, folder = shutil.copytree(tiny_moe, tmp_path / "model"), tmp_path / "prefixes"
    answer(model, folder)
    assert answer(model, folder, "--kv-type", "q8")[1] == 0
    assert answer(model, folder, "--instruction-set", "portable")[1] == 0
    assert answer(model, folder)[1] == SAVED
    weights = safetensors.torch.load((model / "model.safetensors").read_bytes())
    weights["model.embed_tokens.weight"][PROMPT[0]] += 1
    safetensors.torch.save_file(weights, model / "model.safetensors")
    assert answer(model, folder)[:2] == (answer(model, None)[0], 0)


def test_a_small_folder_keeps_the_start_of_a_prefix(tiny_moe, tmp_path):
    fresh, _, _ = answer(tiny_moe, tmp_path / "all")
    limit = 5 * pages(tmp_path / "all")[0].stat().st_blocks * 512
    flags = ("--prefix-dir-size", f"{limit}B")
    answer(tiny_moe, tmp_path / "few", *flags)
    assert sum(page.stat().st_size for page in pages(tmp_path / "few")) <= limit
    again, cached, _ = answer(tiny_moe, tmp_path / "few", *flags)
    assert again == fresh
    assert 4 * 32 <= cached <= 5 * 32


def test_a_folder_that_cannot_serve_is_refused(tiny_moe, tmp_path):
    (tmp_path / "amoeba-prefixes").symlink_to(tmp_path.parent)
    for flags, words in (
        ([tmp_path], "not a folder of this user's"),
        ([tiny_moe / "prefixes"], "within the checkpoint"),
        ([tmp_path / "a", "--prefix-dir-size", "1kB"], "room for no page"),
    ):
        result = amoeba("run", tiny_moe, "--prompt", "a", "--prefix-dir", *flags)
        assert result.returncode != 0
        assert words in result.stderr
