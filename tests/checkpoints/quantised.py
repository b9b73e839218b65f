"""Stores a tiny checkpoint as DeepSeek (block FP8) and gpt-oss (MXFP4) are published.

The store functions take a folder with one model.safetensors, and return two folders that they make
in `folder`: the quantised model, and a float32 one with the same values for transformers to run.
"""

import json
import re
import shutil

import safetensors.torch
import torch
from transformers.integrations.mxfp4 import FP4_VALUES

FP8_MAX = torch.finfo(torch.float8_e4m3fn).max


def store_as_fp8(source, folder, block=(128, 128)):
    """Quantises every projection, stacked or not."""

    def quantise(name, weights):
        *stack, rows, cols = weights.shape
        padded = torch.nn.functional.pad(weights, (0, -cols % block[1], 0, -rows % block[0]))
        blocks = padded.view(*stack, -1, block[0], padded.shape[-1] // block[1], block[1])
        scales = blocks.abs().amax(dim=(-3, -1), keepdim=True) / FP8_MAX
        codes = (blocks / scales).to(torch.float8_e4m3fn)
        rounded = (codes.float() * scales).view(padded.shape)[..., :rows, :cols]
        codes = codes.view(padded.shape)[..., :rows, :cols]
        return {name: codes, name + "_scale_inv": scales.squeeze((-3, -1))}, rounded

    config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": block}
    return _store(source, folder, r"_proj(_with_mqa)?(\.weight)?$", quantise, config)


def fp8_with_matrix_scales(weights, scaled):
    """The codes, and a scale for each matrix. Rounding the result again changes nothing."""
    largest = weights.abs().amax(dim=(-2, -1), keepdim=True)
    # Of few digits, so that the largest value gives the same scale again.
    scales = (largest / FP8_MAX).bfloat16().float() if scaled else torch.ones_like(largest)
    return (weights / scales).to(torch.float8_e4m3fn), scales


def round_for_fp8_gguf(source, folder, scaled):
    """Gives only the float32 folder, of which `write_gguf` can make an exact FP8 copy."""

    def quantise(name, weights):
        codes, scales = fp8_with_matrix_scales(weights, scaled)
        return {name: weights}, codes.float() * scales

    return _store(source, folder, r"_proj\.weight$", quantise, None)[1]


def store_as_mxfp4(source, folder):
    """Quantises stacks of experts, which are [experts, inputs, outputs] in floats."""

    def quantise(name, weights):
        exponents, nibbles, rounded = round_to_mxfp4(weights.mT)
        blocks = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        return {name + "_blocks": blocks, name + "_scales": exponents[..., 0]}, rounded.mT

    pattern = r"experts\.(gate_up|down)_proj$"
    return _store(source, folder, pattern, quantise, {"quant_method": "mxfp4"})


def mxfp4_gguf_rows(weights):
    """The same rounding along the last axis, as GGUF's bytes. The gguf package lacks the type."""
    exponents, nibbles, _ = round_to_mxfp4(torch.as_tensor(weights))
    blocks = torch.cat([exponents, nibbles[..., :16] | nibbles[..., 16:] << 4], dim=-1)
    return blocks.flatten(-2).numpy()


def round_to_mxfp4(weights):
    blocks = weights.unflatten(-1, (-1, 32))
    powers = blocks.abs().amax(dim=-1, keepdim=True).log2().floor() - 2
    levels = torch.tensor(FP4_VALUES)
    nibbles = ((blocks / 2**powers)[..., None] - levels).abs().argmin(dim=-1)
    rounded = (levels[nibbles] * 2**powers).flatten(-2)
    return (powers + 127).to(torch.uint8), nibbles.to(torch.uint8), rounded


def _store(source, folder, pattern, quantise, quantization_config):
    stored, rounded = {}, {}
    for name, weights in safetensors.torch.load_file(source / "model.safetensors").items():
        chosen = re.search(pattern, name)
        parts, rounded[name] = quantise(name, weights) if chosen else ({name: weights}, weights)
        stored |= parts
    folders = folder / "quantised", folder / "rounded"
    for target, tensors in zip(folders, (stored, rounded), strict=True):
        shutil.copytree(source, target)
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        safetensors.torch.save_file(tensors, target / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = quantization_config
    (folders[0] / "config.json").write_text(json.dumps(config))
    return folders
