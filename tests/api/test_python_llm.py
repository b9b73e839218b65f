"""The offline interface, as vLLM's users write it."""

import json

import psutil
import pydantic
import pytest
from amoeba import LLM, SamplingParams, StructuredOutputsParams

from tests.support.server import LOOPBACK_ONLY


@pytest.fixture(scope="module")
def llm(tiny_moe):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LOOPBACK_ONLY.items():
            patch.setenv(name, value)
        # A queue this short makes the server ask most requests to come again.
        with LLM(
            tiny_moe, max_model_len=256, threads=1, max_open_prompts=100, trust_remote_code=True
        ) as llm:
            yield llm


def test_any_number_of_prompts_come_back_in_order_with_a_bar(llm, plain_server, capsys):
    prompts = [f"{i % 7} times" for i in range(1100)]
    outputs = llm.generate(iter(prompts), SamplingParams(temperature=0, max_tokens=3))
    expected = plain_server.generate(prompts[:7], temperature=0, max_new_tokens=3)
    assert [output.prompt for output in outputs] == prompts
    assert [o.outputs[0].token_ids for o in outputs] == [
        expected[i % 7].token_ids for i in range(1100)
    ]
    assert "1100/1100" in capsys.readouterr().err


def test_each_prompt_has_its_own_parameters_and_a_bad_one_fails_alone(llm):
    class Point(pydantic.BaseModel):
        hidden: bool

    prompts = ["a", "x" * 500, {"prompt_token_ids": [1, 2]}, 7.5, "b"]
    params = [
        SamplingParams(n=2, seed=1, max_tokens=5, ignore_eos=True, logprobs=2, prompt_logprobs=0),
        SamplingParams(),
        SamplingParams(max_tokens=200, structured_outputs=StructuredOutputsParams(json=Point)),
        SamplingParams(),
        SamplingParams(stop="c", structured_outputs=StructuredOutputsParams(choice=["abcd"])),
    ]
    with pytest.warns(UserWarning, match="2 of 5 prompts failed. Prompt 1: .*limit is 256"):
        two, long, point, odd, stopped = llm.generate(prompts, params, use_tqdm=False)
    assert [len(each.token_ids) for each in two.outputs] == [5, 5]
    assert two.outputs[0].token_ids != two.outputs[1].token_ids
    first = two.outputs[0]
    assert first.cumulative_logprob == sum(
        s[t].logprob for s, t in zip(first.logprobs, first.token_ids, strict=True)
    )
    assert len(two.prompt_logprobs) == len(two.prompt_token_ids)
    assert (long.outputs[0].finish_reason, long.error.code) == ("error", "INVALID_ARGUMENT")
    assert isinstance(odd.error, TypeError)
    assert point.prompt_token_ids == [1, 2]
    assert Point(**json.loads(point.outputs[0].text))
    assert (stopped.outputs[0].text, stopped.outputs[0].stop_reason) == ("ab", "c")


def test_a_chat_goes_through_the_template(llm, plain_server):
    chat = [{"role": "user", "content": "Hi"}]
    [output] = llm.chat(chat, SamplingParams(temperature=0), use_tqdm=False)
    assert (
        output.outputs[0].text
        == plain_server.generate([chat], temperature=0, max_new_tokens=16)[0].text
    )


def test_a_tensor_group_gives_the_same_answer(llm, tiny_moe):
    params = SamplingParams(seed=3, max_tokens=8, ignore_eos=True)
    [alone] = llm.generate("Hi", params, use_tqdm=False)
    others = set(psutil.Process().children(recursive=True))
    with LLM(tiny_moe, max_model_len=256, threads=1, tensor_parallel_size=2) as group:
        started = set(psutil.Process().children(recursive=True)) - others
        assert [process.name() for process in started].count("amoeba-worker") == 2
        [together] = group.generate("Hi", params, use_tqdm=False)
    assert together.outputs[0].token_ids == alone.outputs[0].token_ids
