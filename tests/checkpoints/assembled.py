"""Families that transformers has no class for, put together from its layers.

Importing this registers them. They have the config keys and the tensor names of the code that is
published with the models.
"""

import copy

import transformers
from transformers import conversion_mapping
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
