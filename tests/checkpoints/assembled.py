"""Families that transformers has no class for, put together from its layers.

Importing this registers them. They have the config keys and the tensor names of the code that is
published with the models.
"""

import copy

import torch
import transformers
from transformers import conversion_mapping
from transformers.modeling_outputs import CausalLMOutput
from transformers.models.deepseek_v2.modeling_deepseek_v2 import DeepseekV2Moe
from transformers.models.llama.modeling_llama import LlamaAttention


class DeciConfig(transformers.LlamaConfig):
    model_type = "deci"


class DeciLMForCausalLM(transformers.LlamaForCausalLM):
    config_class = DeciConfig

    def __init__(self, config):
        super().__init__(config)
        for index, layer in enumerate(self.model.layers):
            own = copy.copy(config)
            own.num_key_value_heads = config.num_key_value_heads_per_layer[index]
            layer.self_attn = LlamaAttention(own, index)


class DeepseekConfig(transformers.LlamaConfig):
    model_type = "deepseek"


class DeepseekForCausalLM(transformers.LlamaForCausalLM):
    """deepseek-moe-16b has the attention of Llama and the experts of DeepSeek-V2-Lite."""

    config_class = DeepseekConfig

    def __init__(self, config):
        super().__init__(config)
        keys = ["hidden_size", "moe_intermediate_size", "n_routed_experts", "n_shared_experts"]
        experts = transformers.DeepseekV2Config(
            **{key: getattr(config, key) for key in [*keys, "num_experts_per_tok"]}
        )
        for layer in self.model.layers[config.first_k_dense_replace :]:
            layer.mlp = DeepseekV2Moe(experts)


for model in (DeciLMForCausalLM, DeepseekForCausalLM):
    transformers.AutoConfig.register(model.config_class.model_type, model.config_class)
    transformers.AutoModelForCausalLM.register(model.config_class, model)
conversion_mapping.register_checkpoint_conversion_mapping(
    "deepseek", conversion_mapping.get_checkpoint_conversion_mapping("deepseek_v2")
)


class Step3p5ForCausalLM(transformers.Step3p7PreTrainedModel):
    """transformers has Step's text model with a head only beside a vision tower."""

    config_class = transformers.Step3p7TextConfig

    def __init__(self, config):
        super().__init__(config)
        self.model = transformers.Step3p7TextModel(config)
        self.lm_head = torch.nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    def forward(self, input_ids):
        return CausalLMOutput(logits=self.lm_head(self.model(input_ids).last_hidden_state))


# The automatic classes leave out Mistral's too, and `register` skips transformers' own configs.
for text_model in (Step3p5ForCausalLM, transformers.Mistral4ForCausalLM):
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING._extra_content[text_model.config_class] = text_model
