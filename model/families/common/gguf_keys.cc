#include "model/families/common/gguf_keys.h"

#include <algorithm>

#include "absl/strings/strip.h"

namespace amoeba {
namespace {

// One that ends in a dot stands for all that start with it.
constexpr std::string_view kHarmlessKeys[] = {
    // Sizes that the shapes of the tensors confirm, or of parts that are
    // absent.
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "expert_feed_forward_length",
    "expert_shared_count",
    "expert_shared_feed_forward_length",
    "feed_forward_length",
    "leading_dense_block_count",
    "vocab_size",
    // These go unread only where the key that they refine is unset.
    "attention.temperature_length",
    "expert_gating_func",
    "expert_group_count",
    "expert_group_used_count",
    "expert_used_count",
    "expert_weights_norm",
    "expert_weights_scale",
    "rope.scaling.original_context_length",
    "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_beta_fast",
    "rope.scaling.yarn_beta_slow",
    "rope.scaling.yarn_truncate",
    // For images, sound and embeddings. Text has one position on every axis.
    "audio.",
    "classifier.",
    "deepstack_mapping",
    "mrope_sections",
    "n_deepstack_layers",
    "pooling_type",
    "rope.dimension_sections",
    "rope.mrope_interleaved",
    "rope.mrope_section",
    "rope.section_order",
    "vision.",
    // Converters write these, and llama.cpp has no use for them here.
    "attention.layer_norm_epsilon",
    "decoder_start_token_id",
    "rope.scaling.finetuned",
    "tensor_data_layout",
    "use_parallel_residual",
};

bool IsHarmless(std::string_view key) {
  return std::ranges::any_of(kHarmlessKeys, [&](std::string_view known) {
    return known.ends_with('.') ? key.starts_with(known) : key == known;
  });
}

}  // namespace

void RefuseUnreadKeys(Settings& metadata, std::string_view architecture,
                      std::span<const std::string_view> unread) {
  for (const std::string_view key : unread) {
    std::string_view own = key;
    if (key.starts_with("prism.")) {
      metadata.Refuse(key, "a Hadamard rotation of the weights");
    } else if (absl::ConsumePrefix(&own, architecture) &&
               absl::ConsumePrefix(&own, ".") && !IsHarmless(own) &&
               metadata.IsSet(key)) {
      metadata.Refuse(key, "a setting that may change the results");
    }
  }
}

}  // namespace amoeba
