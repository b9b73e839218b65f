"""The benchmark's random model has the shape, types and sizes of weights that it claims."""

import dataclasses
import math

import gguf
import numpy as np
import pytest

from tools.benchmark.random_model import write_model
from tools.benchmark.shapes import RESIDUAL_GAIN, SHAPES


def test_random_model_reads_back(tmp_path):
    path = tmp_path / "model.gguf"
    write_model(path, dataclasses.replace(SHAPES["tiny"], hidden=512, vocab=300))
    reader = gguf.GGUFReader(path)
    assert reader.fields["qwen3moe.expert_count"].contents() == 16
    assert len(set(reader.fields["tokenizer.ggml.tokens"].contents())) == 300
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    weights = {name: gguf.dequantize(t.data, t.tensor_type) for name, t in tensors.items()}
    assert len(weights) == 3 + 2 * 12
    assert all(np.isfinite(values).all() for values in weights.values())

    for name, kind, shape, deviation in [
        ("token_embd", "Q4_K", (300, 512), 1),
        ("output", "Q6_K", (300, 512), 512**-0.5),
        ("blk.0.attn_v", "Q4_K", (128, 512), 512**-0.5),
        ("blk.1.attn_v", "Q6_K", (128, 512), 512**-0.5),
        ("blk.0.ffn_gate_inp", "F32", (16, 512), 512**-0.5),
        ("blk.0.ffn_up_exps", "Q4_K", (16, 256, 512), 512**-0.5),
        ("blk.1.ffn_down_exps", "Q6_K", (16, 512, 256), RESIDUAL_GAIN / 16),
    ]:
        values = weights[f"{name}.weight"]
        assert (tensors[f"{name}.weight"].tensor_type.name, values.shape) == (kind, shape)
        assert values.std() == pytest.approx(deviation, rel=0.05)
        assert abs(values.mean()) < 0.05 * deviation


@pytest.mark.parametrize(
    ("name", "parameters"),
    # As transformers counts them.
    [
        ("qwen3-30b-a3b", 30_532_122_624),
        ("deepseek-v2-lite", 15_706_484_224),
        ("gpt-oss-20b", 20_914_757_184),
        ("mixtral-8x7b", 46_702_792_704),
    ],
)
def test_shapes_are_those_of_the_real_models(name, parameters):
    assert sum(math.prod(tensor.shape) for tensor in SHAPES[name].tensors()) == parameters
