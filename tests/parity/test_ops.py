"""The ops whose code the CPU and reference back ends share, against torch and transformers."""

import json
import subprocess
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as functional
import transformers
from transformers.models.deepseek_v2.modeling_deepseek_v2 import DeepseekV2TopkRouter
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3TopkRouter
from transformers.models.qwen3_5_moe.modeling_qwen3_5_moe import torch_recurrent_gated_delta_rule

from tests.support.paths import BIN


@pytest.fixture(params=["reference", "cpu", "cuda"])
def run(request):
    """Runs an op of tests/programs/run_op.cc, and gives its results as flat tensors."""
    torch.manual_seed(0)

    def run(op, **fields):
        line = json.dumps({"op": op, **fields}, default=lambda tensor: tensor.tolist())
        command = [BIN / "tests" / "programs" / "run_op", request.param]
        return [
            torch.tensor(each)
            for each in json.loads(subprocess.check_output(command, input=line.encode()))
        ]

    return run


def assert_close(results, *expected):
    for result, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(result, wanted.flatten())


def test_rows_and_columns_are_copied(run):
    x, to = torch.randn(5, 9), torch.randn(5, 6)
    assert torch.equal(run("GatherRows", x=x, rows=[4, 0, 4])[0], x[[4, 0, 4]].flatten())
    [copied] = run("CopyColumns", x=x, to=to, from_col=5, to_col=1, count=3)
    to[:, 1:4] = x[:, 5:8]
    assert torch.equal(copied, to.flatten())


def test_layer_norm(run):
    x, weight, bias = torch.randn(3, 37) + 2, torch.randn(1, 37), torch.randn(1, 37)
    results = run("LayerNorm", x=x, weight=weight, bias=bias, epsilon=0.1)
    assert_close(results, functional.layer_norm(x, [37], weight[0], bias[0], 0.1))


@pytest.mark.parametrize("adjacent", [False, True])
def test_rope_is_a_complex_product(run, adjacent):
    angles = torch.randn(3, 1, 4)
    heads = [torch.randn(3, count, 14) for count in (4, 2)]

    def rotate(x):
        part = x[..., 2:10]
        pairs = (part[..., ::2], part[..., 1::2]) if adjacent else part.chunk(2, -1)
        turned = torch.view_as_real(torch.complex(*pairs) * torch.exp(1j * angles))
        turned = turned if adjacent else turned.transpose(-1, -2)
        return torch.cat([x[..., :2], turned.flatten(-2), x[..., 10:]], -1)

    turns = torch.cat([angles.cos(), angles.sin()], -1).flatten(1)
    shape = {"head_dim": 14, "offset": 2, "adjacent_pairs": adjacent}
    results = run(
        "Rope", **shape, turns=turns, queries=heads[0].flatten(1), keys=heads[1].flatten(1)
    )
    assert_close(results, *map(rotate, heads))


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("kind", [DeepseekV2TopkRouter, DeepseekV3TopkRouter])
def test_routing(run, kind, groups):
    sigmoid, chosen_groups = kind is DeepseekV3TopkRouter, min(groups, 2)
    config = {
        "num_experts": 24,
        "num_local_experts": 24,
        "hidden_size": 8,
        "num_experts_per_tok": 5,
    }
    config |= {
        "n_group": groups,
        "topk_group": chosen_groups,
        "topk_method": "group_limited_greedy",
    }
    router = kind(SimpleNamespace(**config, routed_scaling_factor=2.5, norm_topk_prob=True))
    router.requires_grad_(False).weight.normal_(0, 0.5)
    bias = {"bias": [router.e_score_correction_bias.normal_(-2, 0.2)]} if sigmoid else {}
    logits, weights, experts = router(torch.randn(40, 8))

    rule = {"sigmoid": sigmoid, "normalize": sigmoid, "by_best_two": sigmoid, "scale": 2.5}
    ours = run(
        "Route", logits=logits, chosen=5, groups=groups, chosen_groups=chosen_groups, **rule, **bias
    )

    def by_expert(experts, weights):
        return torch.zeros_like(logits).scatter(1, experts.view(40, 5), weights.view(40, 5))

    torch.testing.assert_close(by_expert(*ours), by_expert(experts, weights))


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_convolution(run, rows):
    state, x, weights = torch.randn(3, 21), torch.randn(rows, 21), torch.randn(21, 4)
    inputs = torch.cat([state, x])
    sums = functional.conv1d(inputs.T, weights[:, None], groups=21).T
    assert_close(
        run("Convolve", x=x, state=state, weights=weights), functional.silu(sums), inputs[-3:]
    )


def test_delta_rule(run):
    queries, keys, values = torch.randn(7, 2, 12), torch.randn(7, 2, 12), torch.randn(7, 4, 10)
    steps, strengths, rates = torch.randn(7, 4), torch.randn(7, 4), -torch.rand(1, 4)
    state = torch.randn(4, 12, 10)
    expected = torch_recurrent_gated_delta_rule(
        *(each.repeat_interleave(2, 1)[None] for each in (queries, keys)),
        values[None],
        g=(rates * functional.softplus(steps))[None],
        beta=strengths.sigmoid()[None],
        initial_state=state[None].clone(),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    mixed = torch.cat([each.flatten(1) for each in (queries, keys, values)], 1)
    shape = {"key_heads": 2, "value_heads": 4, "key_dim": 12, "value_dim": 10}
    inputs = {"mixed": mixed, "time_steps": steps, "strengths": strengths, "decay_rates": rates}
    assert_close(run("DeltaRule", **shape, **inputs, state=state.flatten(1)), *expected)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p", "penalty"),
    [
        (1, 0, 1, 0, 1),
        (0.7, 9, 1, 0, 1.4),
        (1.5, 0, 0.8, 0, 0.8),
        (1, 0, 1, 0.1, 1),
        (2, 20, 0.9, 0.3, 1.2),
    ],
)
def test_sampling_follows_the_logits_processors(run, temperature, top_k, top_p, min_p, penalty):
    logits, history = 1.5 * torch.randn(1, 70), torch.randint(70, (1, 30))
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(float(penalty)),
            transformers.SequenceBiasLogitsProcessor({(5,): 2.0}),
            transformers.TemperatureLogitsWarper(float(temperature)),
            transformers.TopKLogitsWarper(top_k or 70),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ]
    )
    shares = processors(history, logits.clone())[0].double().softmax(0)
    # The tokens that remain share [0, 1) in order of id: try both ends of each one's part.
    tokens = shares.nonzero()[:, 0].repeat_interleave(2)
    ends = torch.tensor([0.99, 0.01]).repeat(len(tokens) // 2)
    uniforms = shares.cumsum(0)[tokens] - ends * shares[tokens]
    params = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    params |= {"repetition_penalty": penalty, "history": history[0], "biased": 5, "bias": 2}
    results = run("Sample", **params, logits=logits.expand(len(tokens), -1), uniforms=uniforms)
    assert_close(results, tokens, logits[0].log_softmax(0)[tokens])
