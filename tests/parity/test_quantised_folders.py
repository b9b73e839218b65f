"""Matrices that quantisers' own packages pack are read with exactly the values that they unpack."""

import importlib.util
import json
import sys
from unittest import mock

import pytest
import torch

from tests.checkpoints import load_reference, make_tiny
from tests.checkpoints.published import rewrite
from tests.parity.test_weight_files import CUTS, normal, run, save
from tests.support.logits import amoeba_logits, reference, typical_error
from tests.support.paths import writers
from tests.support.server import amoeba

ROWS = 200


@pytest.fixture(scope="module", autouse=True)
def packages():
    with mock.patch.object(sys, "path", [*sys.path, str(writers())]):
        yield


def load_alone(path):
    """One file of a package that as a whole needs an older transformers."""
    spec = importlib.util.spec_from_file_location("alone", writers() / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assert_reads(folder, config, tensors, expected, rtol=0.0):
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    save(folder, **{f"m.{name}": values.contiguous() for name, values in tensors.items()})
    for flags, take in CUTS.values():
        result = run(folder, "m.weight", expected.shape, **flags)
        assert result.returncode == 0, result.stderr.decode()
        values = torch.frombuffer(bytearray(result.stdout), dtype=torch.float32)
        wanted = take(expected[None]).float()
        torch.testing.assert_close(values.view(wanted.shape), wanted, rtol=rtol, atol=0)


def compress(weights, preset, **changes):
    """By compressed-tensors: the config, the stored tensors, and their values in float32."""
    from compressed_tensors import quantization
    from compressed_tensors.compressors.base import compress_module, decompress_module
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    args = scheme.weights = quantization.QuantizationArgs(**scheme.weights.model_dump() | changes)
    module = torch.nn.Linear(*weights.shape[::-1], bias=False, dtype=weights.dtype)
    module.requires_grad_(False).weight.copy_(weights)
    quantization.initialize_module_for_quantization(module, scheme, force_zero_point=False)
    scales = module.weight_scale
    ranges = weights.reshape(*scales.shape, -1).aminmax(dim=-1)
    factor = None
    if hasattr(module, "weight_global_scale"):
        factor = module.weight_global_scale.copy_(generate_gparam(*weights.aminmax()))
    found, zeros = calculate_qparams(*ranges, args, factor)
    scales.copy_(found)
    if not args.symmetric:
        module.weight_zero_point.copy_(zeros)
    compress_module(module)
    stored = {name: values.clone() for name, values in module.state_dict().items()}
    if module.weight_scale.element_size() > 1:
        module.weight_scale.data = module.weight_scale.float()
    decompress_module(module)
    config = {
        "quant_method": "compressed-tensors",
        "config_groups": {"all": scheme.model_dump(mode="json")},
    }
    return config, stored, module.weight.float()


@pytest.mark.parametrize(
    ("preset", "changes", "dtype", "cols"),
    [
        ("W4A16", {}, "bfloat16", 256),
        ("W4A16", {"group_size": 32}, "bfloat16", 96),  # As Kimi K2.5.
        ("W4A16", {"group_size": 32}, "float16", 96),
        ("W4A16", {"group_size": 64}, "float32", 192),
        ("W4A16", {"group_size": 8}, "bfloat16", 40),  # Which fills no block.
        ("W4A16_ASYM", {}, "float16", 256),
        ("W4A16_ASYM", {"group_size": 32}, "bfloat16", 96),
        ("W8A16", {}, "bfloat16", 256),
        ("W8A8", {}, "float16", 96),
        ("FP8", {}, "bfloat16", 256),
        ("FP8_DYNAMIC", {}, "bfloat16", 256),
        ("FP8_DYNAMIC", {}, "float32", 72),
        ("MXFP4A16", {}, "bfloat16", 96),
        ("MXFP8A16", {}, "bfloat16", 96),
    ],
    ids=str,
)
def test_compressed_tensors(preset, changes, dtype, cols, tmp_path):
    assert_reads(
        tmp_path, *compress(normal(ROWS, cols).to(getattr(torch, dtype)), preset, **changes)
    )


def test_nvfp4_of_compressed_tensors(tmp_path):
    config, stored, expected = compress(normal(ROWS, 256).bfloat16(), "NVFP4A16")
    # The package rounds its scales and its values to bfloat16.
    assert_reads(tmp_path, config, stored, expected, rtol=2**-7)


@pytest.mark.parametrize("cols", [512, 192, 48])
def test_nvfp4_of_modelopt(cols, tmp_path):
    # Parts of the package that go unused here import these.
    absent = [
        "omegaconf",
        "pulp",
        "scipy",
        "scipy.interpolate",
        "scipy.optimize",
        "scipy.spatial",
        "scipy.stats",
    ]
    sys.modules.update({name: mock.MagicMock(__spec__=None) for name in absent})
    try:
        from modelopt.torch.quantization.qtensor import NVFP4QTensor
    finally:
        for name in absent:
            del sys.modules[name]

    packed, scales, factor = NVFP4QTensor.quantize(normal(ROWS, cols) ** 3, 16)
    expected = packed.dequantize(scale=scales, double_scale=factor, block_sizes={-1: 16})
    tensors = {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": factor}
    assert_reads(tmp_path, {"quant_algo": "NVFP4"}, tensors, expected)


def random_words(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, generator=generator)


@pytest.mark.parametrize(("bits", "group"), [(4, 128), (4, 32), (4, -1), (8, 64)])
def test_gptq(bits, group, tmp_path):
    rows, cols = 160, 256
    module = load_alone("auto_gptq/nn_modules/qlinear/qlinear_cuda_old.py").QuantLinear(
        bits, group, cols, rows, False
    )
    module.qweight = random_words(*module.qweight.shape)
    module.qzeros = (
        random_words(*module.qzeros.shape)
        if bits == 4
        else torch.full_like(module.qzeros, 0x7F7F7F7F)
    )
    module.scales = normal(*module.scales.shape).half()
    tensors = dict(module.state_dict())
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": bits == 8}
    assert_reads(tmp_path, config, tensors, module.float()(torch.eye(cols)).T)


@pytest.mark.parametrize("group", [128, 64])
def test_awq(group, tmp_path):
    cols = 256
    tensors = {
        "qweight": random_words(cols, ROWS // 8),
        "qzeros": random_words(cols // group, ROWS // 8),
    }
    scales = normal(cols // group, ROWS).half()
    expected = load_alone("awq/utils/packing_utils.py").dequantize_gemm(
        *tensors.values(), scales.float(), 4, group
    )
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"}
    assert_reads(tmp_path, config, tensors | {"scales": scales}, expected.T)


@pytest.mark.parametrize("preset", ["W4A16_ASYM", "NVFP4A16"])
def test_a_whole_model_runs_and_is_planned_alike_from_its_config(preset, tmp_path):
    sizes = {
        "hidden_size": 128,
        "moe_intermediate_size": 128,
        "num_experts": 3,
        "dtype": "bfloat16",
    }
    source = make_tiny("qwen3_moe", tmp_path / "source", **sizes)

    def quantise(config, tensors, *, rounded=False):
        for name in [name for name in tensors if "_proj." in name and "o_proj" not in name]:
            scheme, stored, values = compress(tensors.pop(name), preset)
            module = name.removesuffix("weight")
            tensors |= (
                {name: values} if rounded else {module + part: it for part, it in stored.items()}
            )
        if not rounded:
            config["quantization_config"] = scheme | {"ignore": ["lm_head", "re:.*o_proj"]}
        return tensors

    model = rewrite(source, tmp_path / "model", quantise)
    tokens, exact = reference(
        rewrite(source, tmp_path / "rounded", lambda *it: quantise(*it, rounded=True))
    )
    unquantised = load_reference(source)(torch.tensor([tokens])).logits[0].numpy()
    # Inputs have 8 bits, so their rounding must be far below that of weights of 4.
    assert (
        typical_error(amoeba_logits(model, tokens, "cpu"), exact)
        < typical_error(unquantised, exact) / 8
    )

    def planned():
        rates = ["--memory-bandwidth", 100, "--arithmetic-rate", 2, "--disk-bandwidth", 5]
        plan = json.loads(amoeba("plan", model, "--json", *rates).stdout)
        return plan["weight_types"], plan["decode"]

    with_weights = planned()
    (model / "model.safetensors").unlink()
    assert planned() == with_weights
