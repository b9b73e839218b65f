"""Writes a tiny checkpoint as GGUF."""

import re
from pathlib import Path

import gguf
import numpy as np
import torch

from tests.checkpoints import gguf_layout, vocabulary
from tests.checkpoints.quantised import fp8_with_matrix_scales, mxfp4_gguf_rows
from tests.checkpoints.tiny import load_reference

MXFP4, FP8 = 39, 43  # The gguf package has no names for these types.


def write_gguf(
    folder,
    path,
    *,
    weight_type="F32",
    mxfp4_experts=False,
    fp8=None,
    tensors_per_part=0,
    keys=None,
    **layout,
):
    """Converts a decoder that `make_tiny` wrote. Returns the path of the file or its first part.

    `weight_type` is one that the gguf package can quantise to. `fp8` is "scaled" or "bare", for
    the projections of the layers. `keys` replace those of the same full names, and None leaves one
    out. `layout` goes to `gguf_layout.Layout`.
    """
    model = load_reference(folder)
    stored = gguf_layout.Layout(model, **layout)
    writer = gguf.GGUFWriter(path, stored.architecture, split_max_tensors=tensors_per_part)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32}
    adders |= {str: writer.add_string, list: writer.add_array}
    settings = {f"{stored.architecture}.{key}": value for key, value in stored.settings().items()}
    for key, value in (settings | (keys or {})).items():
        if value is not None:
            adders[type(value)](key, value)
    add_vocabulary(writer)
    for name, weights in stored.tensors().items():
        is_float = weights.ndim == 1 or re.search("gate_inp|conv1d|bias", name)
        if mxfp4_experts and name.endswith("_exps.weight"):
            rows = mxfp4_gguf_rows(weights).view(np.int8)
            writer.add_tensor(name, rows, raw_shape=weights.shape, raw_dtype=MXFP4)
        elif fp8 and not is_float and name.startswith("blk."):
            _add_fp8(writer, name, weights, fp8 == "scaled")
        else:
            stored_type = gguf.GGMLQuantizationType["F32" if is_float else weight_type]
            blocks = gguf.quants.quantize(np.ascontiguousarray(weights), stored_type)
            writer.add_tensor(name, blocks, raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(Path(path))[0]


def _add_fp8(writer, name, weights, scaled):
    codes, scales = fp8_with_matrix_scales(torch.as_tensor(weights), scaled)
    writer.add_tensor(name, codes.view(torch.int8).contiguous().numpy(), raw_dtype=FP8)
    if scaled:
        module, scales = name.removesuffix(".weight"), scales.flatten().numpy()
        writer.add_tensor(f"{module}.scale", scales)
        writer.add_tensor(f"{module}.input_scale", 3 * scales)
        if module.endswith(("attn_k", "attn_v")):
            writer.add_tensor(f"{module}.{module[-1]}_scale", 5 * scales)


def add_vocabulary(writer):
    special = (vocabulary.BOS, vocabulary.EOS)
    types = [
        gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL
        for token in vocabulary.TOKENS
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(vocabulary.TOKENS)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in vocabulary.MERGES])
    writer.add_bos_token_id(vocabulary.TOKENS.index(vocabulary.BOS))
    writer.add_eos_token_id(vocabulary.TOKENS.index(vocabulary.EOS))
    writer.add_add_bos_token(False)
    writer.add_chat_template(vocabulary.CHAT_TEMPLATE)
