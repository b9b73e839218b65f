"""How MODEL becomes a path, against a stand-in for `hf` that copies from a local folder."""

import http.server
import json
import shutil
import sys
import threading
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tests.checkpoints import make_tiny, write_gguf
from tests.command.test_plan import RATES
from tests.parity.test_families import LLAMA3, rope
from tests.support.server import amoeba

# Keeps the hub's cache layout. It stops with an error at the file that FAIL_AT names.
FAKE_HF = """
import fnmatch, json, os, pathlib, shutil, sys
here = pathlib.Path(__file__).parent
_, name, *rest = sys.argv[1:]
flags = dict(word.split("=", 1) for word in rest if word.startswith("--"))
with open(here / "calls", "a") as calls:
    print(name, file=calls)
source = here / "hub" / name
if os.environ.get("HF_HUB_OFFLINE") == "1":
    sys.exit("Error: offline")
if not source.is_dir():
    sys.exit("Error: repository not found")
cache = pathlib.Path(flags["--cache-dir"], "models--" + name.replace("/", "--"))
files = sorted(str(path.relative_to(source)) for path in source.rglob("*") if path.is_file())
for folder in ("refs", "trees", "snapshots/c0ffee"):
    (cache / folder).mkdir(parents=True, exist_ok=True)
if flags.get("--revision") != "c0ffee":
    (cache / "refs" / flags.get("--revision", "main")).write_text("c0ffee")
(cache / "trees/c0ffee.json").write_text(json.dumps({"files": {file: {} for file in files}}))
for file in files:
    if any(fnmatch.fnmatch(file, pattern) for pattern in [*rest, flags.get("--include", "")]):
        if file == os.environ.get("FAIL_AT"):
            sys.exit("Error: connection lost")
        (cache / "snapshots/c0ffee" / file).parent.mkdir(exist_ok=True)
        shutil.copy(source / file, cache / "snapshots/c0ffee" / file)
print(cache / "snapshots/c0ffee")
"""
NAME = "some-lab/tiny-1.5"
DUPLICATES = {"consolidated.safetensors", "original/model.safetensors", "onnx/config.json", "a.bin"}
DUPLICATES |= {"pytorch_model.bin"}


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    return make_tiny("llama", folder, save_options={"max_shard_size": "150KB"})


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


class Hub:
    def __init__(self, folder, model):
        self.folder = folder
        self.source = shutil.copytree(model, folder / "hub" / NAME)
        for name in DUPLICATES:
            (self.source / name).parent.mkdir(exist_ok=True)
            (self.source / name).touch()
        self.cache = folder / "a cache" / "models--some-lab--tiny-1.5"
        self.snapshot = self.cache / "snapshots" / "c0ffee"
        (folder / "hf").write_text(f"#!{sys.executable} -S\n{FAKE_HF}")
        (folder / "hf").chmod(0o755)

    def amoeba(self, *arguments, **env):
        """The command's result, and how often it ran `hf`."""
        (self.folder / "calls").write_text("")
        env = {"PATH": self.folder, "AMOEBA_HF": "", "HF_HUB_CACHE": self.cache.parent, **env}
        result = amoeba(
            *arguments, stdin="" if "run" in arguments else "the", env=env, cwd=self.folder
        )
        return result, len((self.folder / "calls").read_text().splitlines())

    def run(self, name=NAME, **env):
        return self.amoeba("run", name, "--prompt", "Hi", "--max-new-tokens", 4, **env)


@pytest.fixture
def hub(tmp_path, sharded):
    return Hub(tmp_path, sharded)


def test_only_the_needed_files_are_fetched_and_only_once(hub, sharded):
    first, _ = hub.run()
    assert first.returncode == 0
    assert first.stderr.count("Downloading") == 1
    assert files_in(hub.snapshot) == files_in(sharded)
    again, calls = hub.run()
    assert (again.returncode, again.stdout, calls) == (0, first.stdout, 0)


def test_prepare_fetches_all_that_a_run_needs(hub):
    result, _ = hub.amoeba("prepare", NAME)
    assert result.stdout == f"{hub.snapshot}\n"
    result, calls = hub.run()
    assert (result.returncode, calls) == (0, 0)


def test_tokenize_fetches_no_weights(hub):
    for expected_calls in (1, 0):
        result, calls = hub.amoeba("tokenize", NAME)
        assert (result.stdout, calls) == ("[257]\n", expected_calls)
    assert not list(hub.snapshot.glob("*.safetensors"))
    assert hub.run()[0].returncode == 0


def test_plan_fetches_only_the_config(hub):
    for expected_calls in (1, 0):
        result, calls = hub.amoeba("plan", NAME, "--memory-bandwidth=9", "--arithmetic-rate=1")
        assert (result.returncode, calls) == (0, expected_calls)
    assert files_in(hub.snapshot) == {"config.json"}
    assert hub.run()[0].returncode == 0


@pytest.mark.parametrize("lost", ["tokenizer_config.json", "model-00002-*"])
def test_an_interrupted_download_is_completed(hub, sharded, lost):
    [file] = sharded.glob(lost)
    result, _ = hub.run(FAIL_AT=file.name)
    assert result.returncode == 1
    assert "connection lost" in result.stderr
    assert hub.run()[0].returncode == 0
    assert files_in(hub.snapshot) == files_in(sharded)


def test_a_vocabulary_in_a_second_format_is_not_missed(hub):
    (hub.source / "tokenizer.model").touch()
    hub.amoeba("tokenize", NAME)
    (hub.snapshot / "tokenizer.model").unlink()
    result, calls = hub.amoeba("tokenize", NAME)
    assert (result.returncode, calls) == (0, 0)


def test_a_cache_without_file_lists_is_used_too(hub):
    hub.run()
    shutil.rmtree(hub.cache / "trees")
    result, calls = hub.run()
    assert (result.returncode, calls) == (0, 0)


@pytest.mark.parametrize("revision", ["v1.0", "c0ffee"])
def test_a_revision_can_be_named_and_starts_offline_with_its_name_or_without(hub, revision):
    first, _ = hub.run(f"{NAME}@{revision}")
    assert first.returncode == 0
    assert not (hub.cache / "refs" / "main").exists()
    for name in (f"{NAME}@{revision}", f"{NAME}@c0ffee", NAME):
        again, calls = hub.run(name, HF_HUB_OFFLINE="1")
        assert (again.stdout, calls) == (first.stdout, 0)

    (hub.cache / "snapshots" / "decade").mkdir()
    assert f"write {NAME}@ and one of c0ffee, decade" in hub.run(HF_HUB_OFFLINE="1")[0].stderr


@pytest.mark.parametrize(
    "path",
    [
        "./tiny",
        "/no/such",
        "a/b/c",
        "tiny.gguf",
        "hub/typo",
        "my model",
        "~/x",
        "a;b",
        "x/",
        "a/b@",
        "a/b@../c",
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, path):
    result, calls = hub.amoeba("tokenize", path)
    assert (result.returncode, calls) == (1, 0)
    assert result.stderr == f"amoeba: {path}: No such file or directory\n"


def test_an_unknown_name_shows_what_the_hub_said(hub):
    result, _ = hub.amoeba("tokenize", "some-lab/typo")
    assert result.returncode == 1
    assert "repository not found" in result.stderr
    assert "some-lab/typo is not a path here" in result.stderr


def test_hf_is_found_through_the_environment_or_missed_by_name(hub):
    result, _ = hub.amoeba("tokenize", NAME, PATH="/nowhere")
    assert result.returncode == 1
    assert "AMOEBA_HF" in result.stderr
    assert hub.amoeba("tokenize", NAME, PATH="/nowhere", AMOEBA_HF=hub.folder / "hf")[1] == 1


def test_a_model_without_weights_is_explained(hub):
    for file in hub.source.glob("*model*"):
        file.unlink()
    assert "has no safetensors, PyTorch or GGUF weights" in hub.run()[0].stderr
    assert "has no GGUF files" in hub.run(NAME + ":Q8_0")[0].stderr


def test_pytorch_shards_are_fetched_where_there_are_no_safetensors(hub, sharded):
    (hub.source / "pytorch_model.bin").unlink()
    index = hub.source / "model.safetensors.index.json"
    (hub.source / "pytorch_model.bin.index.json").write_text(
        index.read_text().replace(".safetensors", ".bin")
    )
    index.unlink()
    for file in hub.source.glob("model-*.safetensors"):
        torch.save(safetensors.torch.load(file.read_bytes()), file.with_suffix(".bin"))
        file.unlink()
    assert hub.run()[0].returncode == 0
    assert files_in(hub.snapshot) == files_in(hub.source) - DUPLICATES
    assert hub.run()[1] == 0


SPLIT = [f"Q4_K_M/tiny-Q4_K_M-0000{part}-of-00002.gguf" for part in (1, 2)]
GGUF_FILES = [*SPLIT, "tiny-Q4_K.gguf", "tiny.f16.gguf", "tiny-BF16.gguf", "mmproj-F16.gguf"]
GGUF_FILES += ["tiny-Q8_0.gguf", "tiny-UD-Q8_0.gguf", "--token=x-Q2_K.gguf"]
SIDE_FILES = [f"{kind}-tiny-Q8_0.gguf" for kind in ("mtp", "dflash", "eagle3")] + [
    "tiny.imatrix.gguf"
]
GGUF_FILES += [*SIDE_FILES, "big-tiny-Q8_0.gguf"]


@pytest.fixture
def gguf_hub(hub):
    shutil.rmtree(hub.source)
    (hub.source / "Q4_K_M").mkdir(parents=True)
    for name in GGUF_FILES:
        (hub.source / name).touch()
    return hub


@pytest.mark.parametrize(
    ("tag", "fetched"),
    [
        ("Q4_K_M", SPLIT),
        ("q4_k", ["tiny-Q4_K.gguf"]),
        ("F16", ["tiny.f16.gguf"]),
        ("UD-Q8_0", ["tiny-UD-Q8_0.gguf"]),
        ("tiny-Q8_0.gguf", ["tiny-Q8_0.gguf"]),
    ],
)
def test_a_tag_fetches_one_gguf_model(gguf_hub, tag, fetched):
    result, _ = gguf_hub.run(f"{NAME}:{tag}")
    assert files_in(gguf_hub.snapshot) == set(fetched)
    # The files are empty.
    assert f"{gguf_hub.snapshot / fetched[0]} is truncated" in result.stderr


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("", "has several GGUF models. Write some-lab/tiny-1.5:TAG"),
        (":Q8_0", "one of these names: big-tiny-Q8_0.gguf, tiny-Q8_0.gguf, tiny-UD-Q8_0.gguf\n"),
        (":Q2_K", "has no GGUF model tagged Q2_K"),
    ],
)
def test_an_unclear_tag_fetches_nothing(gguf_hub, suffix, message):
    assert message in gguf_hub.run(NAME + suffix)[0].stderr
    assert not files_in(gguf_hub.snapshot)


def test_plan_fetches_no_gguf_model(gguf_hub):
    assert "with --weight-type" in gguf_hub.amoeba("plan", f"{NAME}:F16")[0].stderr
    assert not files_in(gguf_hub.snapshot)


def test_plan_reads_only_the_header_of_a_gguf_model(gguf_hub, tmp_path):
    source = make_tiny("llama", tmp_path / "llama", intermediate_size=4096, **rope(LLAMA3)[1])
    whole = write_gguf(source, gguf_hub.source / "a b#1-Q5_K.gguf").read_bytes()
    asked = []

    class Files(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            part = whole[: int(self.headers["Range"].removeprefix("bytes=0-")) + 1]
            asked.append((self.path, len(part), self.headers["Authorization"]))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes 0-{len(part) - 1}/{len(whole)}")
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            self.wfile.write(part)

    (gguf_hub.folder / "curl").symlink_to(Path(sys.executable).with_name("curl"))
    flags = ("--json", "--host-memory", "1GiB", *RATES)
    with http.server.HTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "NO_PROXY": "*",
            "HF_TOKEN": "secret",
            "HF_HUB_OFFLINE": "0",
        }
        results = [
            gguf_hub.amoeba("plan", f"{NAME}:Q5_K", *flags, AMOEBA_CACHE=tmp_path / "own", **env)[0]
            for _ in range(2)
        ]
        whole = whole.replace(b"llama", b"llamb")
        other, _ = gguf_hub.amoeba(
            "plan", f"{NAME}:Q5_K", *flags, AMOEBA_CACHE=tmp_path / "other", **env
        )
        server.shutdown()
    assert len(whole) > 2**21
    assert asked == 2 * [(f"/{NAME}/resolve/c0ffee/a%20b%231-Q5_K.gguf", 2**20, None)]
    expected = json.loads(amoeba("plan", gguf_hub.source / "a b#1-Q5_K.gguf", *flags).stdout)
    for result in results:
        for key in ("total_parameters", "weight_types", "weight_types_assumed", "decode"):
            assert json.loads(result.stdout)[key] == expected[key]
    assert '"llamb" is not supported' in other.stderr
    assert not files_in(gguf_hub.snapshot)


def test_a_lone_gguf_model_needs_no_tag_and_starts_offline(gguf_hub, sharded):
    for file in list(gguf_hub.source.rglob("*.gguf")):
        file.unlink()
    write_gguf(sharded, gguf_hub.source / "tiny-F32.gguf")
    for name in SIDE_FILES:
        (gguf_hub.source / name).touch()
    first, _ = gguf_hub.run()
    assert first.returncode == 0
    for _ in ("with its listing", "without"):
        for name in (NAME, NAME + ":F32"):
            again, calls = gguf_hub.run(name, HF_HUB_OFFLINE="1")
            assert (again.stdout, calls) == (first.stdout, 0)
        shutil.rmtree(gguf_hub.cache / "trees", ignore_errors=True)


def test_an_unlisted_gguf_model_that_lacks_a_part_is_completed(gguf_hub):
    gguf_hub.run(f"{NAME}:Q4_K_M", FAIL_AT=SPLIT[1])
    shutil.rmtree(gguf_hub.cache / "trees")
    gguf_hub.run(f"{NAME}:Q4_K_M")
    assert files_in(gguf_hub.snapshot) == set(SPLIT)


@pytest.mark.parametrize("name", ["--token=x.safetensors", "../x.safetensors", "*.safetensors", 7])
def test_an_index_may_name_only_files_beside_it(hub, name):
    index = {"weight_map": {"lm_head.weight": name}}
    (hub.source / "model.safetensors.index.json").write_text(json.dumps(index))
    result, calls = hub.run()
    assert (result.returncode, calls) == (1, 1)
    assert f"index.json names {json.dumps(name)}" in result.stderr
