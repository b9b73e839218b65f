"""`amoeba plan`, against transformers' counts and against what `serve` does."""

import json
import math
import resource
import shutil

import pytest
import safetensors

from tests.support.paths import SHARED_DATA, needs_shared_data
from tests.support.server import amoeba, serve

# With these, nothing is measured.
RATES = ("--memory-bandwidth", 100, "--arithmetic-rate", 2, "--disk-bandwidth", 5)
QWEN = SHARED_DATA / "configs" / "Qwen3-30B-A3B"


def plan(model, *flags):
    result = amoeba("plan", model, "--json", *flags)
    assert result.returncode == 0
    return json.loads(result.stdout)


def refusal(*arguments, status=1):
    result = amoeba(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    return result.stderr


@pytest.fixture
def config_only(tiny_moe, tmp_path):
    folder = tmp_path / "only a config"
    folder.mkdir()
    shutil.copy(tiny_moe / "config.json", folder)
    return folder


@pytest.mark.parametrize(
    "flags",
    [("--host-memory", "136MiB"), ("--host-memory", "1GiB", "--workers", 2, "--expert-slots", 3)],
)
def test_the_memory_plan_is_the_servers(tiny_moe, flags):
    planned = plan(tiny_moe, *flags, *RATES)["workers"]
    with serve(tiny_moe, *flags, any_layout=True) as server:
        workers = server.status().workers
    assert [(it["memory_plan"], it["threads"]) for it in planned] == [
        (it.memory_plan, it.threads) for it in workers
    ]
    for worker in planned:
        host = worker["host"]
        assert host["expected_peak_bytes"] <= host["planned_bytes"] <= host["budget_bytes"]


def test_a_config_gives_what_the_weights_give(tiny_moe, config_only):
    flags = ("--host-memory", "1GiB", "--expert-slots", 4, *RATES)
    whole, outline = plan(tiny_moe, *flags), plan(config_only, *flags)
    with safetensors.safe_open(tiny_moe / "model.safetensors", "np") as file:
        shapes = [file.get_slice(name).get_shape() for name in file.keys()]  # noqa: SIM118
    assert whole["total_parameters"] == sum(map(math.prod, shapes))
    assert (whole["weight_types_assumed"], outline["weight_types_assumed"]) == (False, True)
    for key in ("total_parameters", "weight_types", "longest_context", "prefill", "decode"):
        assert outline[key] == whole[key]
    assert outline["workers"][0]["disk"]["experts"] == 16 - 4


def test_a_model_that_does_not_fit_is_refused_as_by_serve(tiny_moe):
    flags = ("--host-memory", "100MiB", "--workers", 2)
    message = refusal("plan", tiny_moe, *flags).splitlines()[-1].removeprefix("amoeba: ")
    assert "the model needs at least" in message
    assert message in refusal("serve", tiny_moe, *flags, "--grpc-port", 0, "--http-port", 0)


def test_measuring_leaves_the_folders_as_they_were(tiny_moe, config_only):
    for model in (tiny_moe, config_only):
        before = (model.stat().st_mtime_ns, sorted(model.parent.iterdir()))
        text = amoeba("plan", model, "--expert-slots", 4).stdout
        assert (model.stat().st_mtime_ns, sorted(model.parent.iterdir())) == before
        for part in ("4 of 16 experts", "tok/s", "GB/s", "The disk was measured"):
            assert part in text
        assert "nan" not in text.split() and "inf" not in text.split()


def test_a_plan_writes_nothing(tiny_moe, config_only, tmp_path):
    def forbid_writing():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    before = sorted(tmp_path.rglob("*"))
    flags = ("--expert-slots", 4, "--offload-dir", tmp_path / "not" / "yet")
    for model in (tiny_moe, config_only):
        env = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
        text = amoeba("plan", model, *flags, env=env, preexec_fn=forbid_writing).stdout
        assert "KV offload" in text and "The disk was measured" in text
        assert sorted(tmp_path.rglob("*")) == before
    inside = ("--offload-dir", config_only / "below")
    assert "lies within the checkpoint" in refusal("plan", config_only, *inside)


def test_a_plan_leaves_the_coordinator_its_part_and_names_the_least_budget(config_only):
    for workers in (1, 3):
        flags = ("--workers", workers, *RATES)
        message = refusal("plan", config_only, *flags, "--host-memory", "1MiB")
        least = int(message.partition("needs at least ")[2].split()[0])
        hosts = plan(config_only, *flags, "--host-memory", f"{least}MiB")["workers"]
        assert sum(worker["host"]["coordinator_bytes"] for worker in hosts) > 32 << 20
        assert f"needs at least {least} MiB" in refusal(
            "plan", config_only, *flags, "--host-memory", f"{least - 2}MiB"
        )


def test_the_hit_rate_is_the_default_a_flags_or_a_traces(tiny_moe, tmp_path):
    flags = ("--expert-slots", 4, *RATES)
    usual, given = plan(tiny_moe, *flags), plan(tiny_moe, *flags, "--hit-rate", 0.625)
    assert (usual["hit_rate"], given["hit_rate"]) == (0.25, 0.625)
    assert given["decode"]["disk_seconds"] == pytest.approx(usual["decode"]["disk_seconds"] / 2)

    # A prefill and the first misses do not count, and after them these always hit.
    routed = {"0": [1, 2], "1": [3, 4]}
    prefill = {"routed": {"0": [5, 6], "1": [5, 6]}, "rows": {"0": [9, 9], "1": [9, 9]}}
    steps = [{"routed": routed}] * 8 + [prefill]
    trace = tmp_path / "trace.jsonl"
    trace.write_text("\n".join(map(json.dumps, [{"meta": {"n_experts": 8}}, *steps])))
    assert plan(tiny_moe, *flags, "--trace", trace)["hit_rate"] == pytest.approx(1)
    trace.write_text("\n".join(map(json.dumps, [{"meta": {"n_experts": 8}}, prefill])))
    assert "Record a longer answer" in refusal("plan", tiny_moe, *flags, "--trace", trace)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (("--hit-rate", "nan"), 2, "from 0 to 1"),
        (("--disk-bandwidth", "5GB/s"), 2, "is not a bare number"),
        (("--weight-type", "int3"), 1, '--weight-type "int3" is not one of F32'),
        (("--prompt-tokens", 1000, "--new-tokens", 25), 1, "exceed the context of 1024"),
        (("--gpus", 2), 1, "--gpus needs --device-memory as a size"),
        (("--gpus", 1, "--device", "cpu"), 1, "--gpus cannot go with --device cpu"),
        (("--trace", "absent.jsonl"), 1, "absent.jsonl"),
    ],
)
def test_bad_flags_are_named(config_only, flags, status, message):
    assert message in refusal("plan", config_only, *flags, status=status)


def test_a_damaged_checkpoint_is_not_taken_for_a_bare_config(config_only):
    (config_only / "model.safetensors").write_bytes(b"\xff" * 16)
    assert "model.safetensors" in refusal("plan", config_only)


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "flags", "types", "expert_bytes"),
    [
        ("Qwen3-30B-A3B", (), ["BF16"], 3 * 2048 * 768 * 2),
        ("Qwen3-30B-A3B-FP8", (), ["BF16", "F8_E4M3"], 3 * 2048 * 768 * 132 // 128),
        ("MiniMax-M2.5", (), ["BF16", "F8_E4M3"], 3 * 3072 * 1536 * 132 // 128),
        ("gpt-oss-20b", (), ["BF16", "MXFP4"], 3 * 2880 * 2880 * 17 // 32),
        ("Kimi-K2.5", (), ["BF16", "INT4_BF16"], 3 * 7168 * 2048 * 18 // 32),
        ("DeepSeek-V4-Flash", (), ["F32", "BF16", "MXFP4", "F8_E4M3"], 3 * 4096 * 2048 * 17 // 32),
        ("Qwen3-235B-A22B-NVFP4", (), ["BF16", "NVFP4_256"], 3 * 4096 * 1536 * 148 // 256),
        (
            "Qwen3.6-35B-A3B-NVFP4",
            (),
            ["BF16", "F8_E4M3", "NVFP4_256"],
            3 * 2048 * 512 * 148 // 256,
        ),
        # Rows of 1,408 do not fill blocks of 256.
        (
            "DeepSeek-V2-Lite",
            ("--weight-type", "q4_k"),
            ["Q8_0", "Q4_K"],
            2048 * 1408 * (2 * 144 + 8 * 34) // 256,
        ),
    ],
)
def test_a_config_implies_its_weight_types(name, flags, types, expert_bytes):
    result = plan(SHARED_DATA / "configs" / name, "--host-memory", "2TiB", *flags, *RATES)
    host = result["workers"][0]["host"]
    assert result["weight_types"] == types
    # A slot also has room to align each of three matrices to the disk's blocks.
    assert 0 <= host["expert_bytes"] // host["expert_slots"] - expert_bytes <= 3 * 2 * 4096


@needs_shared_data
@pytest.mark.parametrize(
    "folder", sorted(SHARED_DATA.glob("configs/*")), ids=lambda path: path.name
)
def test_every_published_config_is_planned(folder):
    flags = ("--host-memory", "200GiB", *RATES)
    if "Nemotron-Super" in folder.name:  # transformers has no class for it either.
        assert "block_configs" in refusal("plan", folder, *flags)
    else:
        assert plan(folder, *flags)["total_parameters"] > 5e8


@needs_shared_data
def test_the_longest_context_is_the_last_that_fits():
    flags = ("--host-memory", "4GiB", *RATES)
    longest = plan(QWEN, *flags)["longest_context"]
    assert plan(QWEN, *flags, "--max-seq-length", longest)["max_seq_length"] == longest
    assert "needs at least" in refusal("plan", QWEN, *flags, "--max-seq-length", longest + 1)


@needs_shared_data
def test_described_gpus_have_three_tiers_and_are_marked_unverified():
    flags = ("--gpus", 2, "--device-memory", "24GiB", "--host-memory", "32GiB")
    without_rates = plan(QWEN, *flags)
    assert without_rates["total_parameters"] == 30_532_122_624
    assert "decode" not in without_rates

    result = plan(QWEN, *flags, *RATES, "--pcie-bandwidth", 25)
    assert [worker["device"] for worker in result["workers"]] == ["cuda:0", "cuda:1"]
    gpu, host, disk = (result["workers"][0][tier] for tier in ("gpu", "host", "disk"))
    assert 11.9 * 2**30 < gpu["planned_bytes"] <= gpu["budget_bytes"] == 12 * 2**30
    assert gpu["expert_slots"] < host["expert_slots"] == 48 * 128 // 2 - disk["experts"]
    assert all(result["decode"][f"{part}_seconds"] > 0 for part in ("disk", "pcie", "network"))
    assert any("unverified" in sentence for sentence in result["assumptions"])
