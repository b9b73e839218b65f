"""Amoeba's logits for a tiny model, and those of transformers to compare them with."""

import functools
import subprocess
import tempfile

import numpy as np
import torch

from tests.checkpoints import load_reference
from tests.support.paths import BIN

BACKENDS = ["reference", "cpu"]
# The prefill and the decoding each cross a page of the KV cache and pass the sliding window.
TOKENS, PREFILL = 100, 70

# A logit may be off by 32 roundings of a float16 key or value, relative to the logits' deviation.
TOLERANCE = 32 * 2**-11
# No such error may change a token's experts, so inputs avoid the choices that change in any of
# these trials, with this much noise on a router's inputs.
ROUTING_TRIALS, ROUTING_NOISE = 32, 0.008
# The same for the keys that an indexer chooses, as a share of the size of their scores.
INDEX_MARGIN = 0.006
# The same for an encoder-decoder, as the least gap between a router's best logits.
ROUTING_MARGIN = 0.03
# Longer than the 128 positions that T5's bias tells apart.
SOURCE_TOKENS = 150


def transformers_logits(model, tokens):
    rope = getattr(model.config.get_text_config(), "rope_parameters", {})
    if rope.get("rope_type") != "dynamic":
        return model(tokens[None]).logits[0]
    # Its frequencies depend on the length of the call, so this takes one token at a time.
    rows, cache = [], None
    for token in tokens:
        output = model(token.view(1, 1), past_key_values=cache, use_cache=True)
        rows.append(output.logits[0, 0])
        cache = output.past_key_values
    return torch.stack(rows)


def close_choices(router, inputs, *biases):
    """Whether each token's choice of experts is a close one."""
    inputs = inputs.reshape(TOKENS, -1)
    generator = torch.Generator().manual_seed(0)
    noise = ROUTING_NOISE * torch.randn(ROUTING_TRIALS, 1, inputs.shape[1], generator=generator)
    # Gemma's router takes the residual itself.
    size = inputs.square().mean(dim=1, keepdim=True).sqrt() if hasattr(router, "norm") else 1
    outputs = router.forward((inputs + noise * size).flatten(0, 1), *biases)
    # Llama 4's gives no ids, but zeros for the others' weights.
    chosen = next(
        (it.sort().values for it in outputs if not it.is_floating_point()), outputs[0] > 0
    )
    chosen = chosen.view(ROUTING_TRIALS, TOKENS, -1)
    close = chosen != chosen[0]
    if hasattr(router, "router_jitter_noise"):  # SparseMixer's weights jump at a threshold.
        weights = outputs[1].view(chosen.shape)
        close |= (weights - weights[0]).abs() > 0.05
    return close.any(dim=2).any(dim=0)


class CloseKeys(torch.overrides.TorchFunctionMode):
    """Notes the tokens for which an indexer's choice of keys is a close one."""

    def __init__(self, redraw):
        super().__init__()
        self.redraw = redraw

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.topk and args[1] < args[0].shape[-1]:
            scores, count = args
            best = scores.topk(count + 1).values
            real = scores.where(scores.abs() < 1e30, torch.nan)
            size = real.square().nanmean(dim=-1).sqrt()
            close = (best[..., -2] - best[..., -1] < INDEX_MARGIN * size) & (best[..., -1] > -1e30)
            self.redraw.logical_or_(close.reshape(-1, TOKENS).any(dim=0))
        return function(*args, **(kwargs or {}))

    def watch(self, indexer):
        forward = indexer.forward

        def watched(*args, **options):
            with self:
                return forward(*args, **options)

        indexer.forward = watched


@functools.cache
def reference(folder, ids=None):
    """Seeded tokens with no close choice of experts, and transformers' logits for them.

    The tokens are drawn from the range `ids`, or from the whole vocabulary.
    """
    model = load_reference(folder)
    ids = ids or range(model.config.get_text_config().vocab_size)
    redraw = torch.ones(TOKENS, dtype=torch.bool)

    def note_close_choices(router, inputs):
        redraw.logical_or_(close_choices(router, *inputs))

    for name, module in model.named_modules():
        if name.endswith((".gate", ".router")) and not hasattr(module, "tid2eid"):
            module.register_forward_pre_hook(note_close_choices)
        elif name.endswith(".indexer"):
            CloseKeys(redraw).watch(module)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.zeros(TOKENS, dtype=torch.long)
    while redraw.any():
        drawn = torch.randint(ids.start, ids.stop, (TOKENS,), generator=generator)
        tokens = torch.where(redraw, drawn, tokens)
        redraw.fill_(False)
        logits = transformers_logits(model, tokens)
    return tokens.tolist(), logits.numpy()


@functools.cache
def encoder_reference(folder):
    """A source text and an answer with no close choice of experts, and transformers' logits."""
    model = load_reference(folder)
    chosen = 2 if model.config.model_type == "nllb-moe" else 1
    redraw = torch.ones(SOURCE_TOKENS + TOKENS, dtype=torch.bool)

    def note_close_choices(classifier, inputs, logits):
        # The order of the chosen ones decides who gets room.
        best = logits.topk(chosen + 1).values
        rows = redraw[:SOURCE_TOKENS] if len(logits) == SOURCE_TOKENS else redraw[SOURCE_TOKENS:]
        rows.logical_or_(best.diff().amax(dim=1) > -ROUTING_MARGIN)

    for name, module in model.named_modules():
        if name.endswith(".router.classifier"):
            module.register_forward_hook(note_close_choices)
    generator = torch.Generator().manual_seed(0)
    ids = torch.zeros(len(redraw), dtype=torch.long)
    while redraw.any():
        # transformers gives NLLB's padding, id 1, no position.
        drawn = torch.randint(2, model.config.vocab_size, ids.shape, generator=generator)
        ids = torch.where(redraw, drawn, ids)
        redraw.fill_(False)
        source, tokens = ids.split([SOURCE_TOKENS, TOKENS])
        logits = model(source[None], decoder_input_ids=tokens[None]).logits[0]
    return source.tolist(), tokens.tolist(), logits.numpy()


def amoeba_logits(model, tokens, backend, source=()):
    """The back end "cuda" is its emulation."""
    program = "dump_emulated_logits" if backend == "cuda" else "dump_logits"
    with tempfile.NamedTemporaryFile() as output:
        command = [BIN / "tests" / "programs" / program, model, "--backend", backend]
        command += ["--tokens", ",".join(map(str, tokens)), "--prefill", str(PREFILL)]
        command += ["--source", ",".join(map(str, source))]
        subprocess.run([*command, "--output", output.name], check=True)
        return np.fromfile(output.name, np.float32).reshape(len(tokens), -1)


def worst_error(logits, expected):
    """To compare with TOLERANCE."""
    return np.abs(logits - expected).max() / expected.std()


def typical_error(logits, expected):
    """That of the median token, since rounding changes the experts of a few."""
    return np.median(np.linalg.norm(logits - expected, axis=1))


def check(model, folder, backends=BACKENDS):
    """Compares Amoeba's logits for `model` with transformers' for `folder`."""
    tokens, expected = reference(folder)
    for backend in backends:
        error = worst_error(amoeba_logits(model, tokens, backend), expected)
        assert error <= TOLERANCE, f"on the {backend} back end"
