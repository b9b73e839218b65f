// The keys of a GGUF file that no family reads.
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_GGUF_KEYS_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_GGUF_KEYS_H_

#include <span>
#include <string_view>

#include "model/formats/settings.h"

namespace amoeba {

// Fails `metadata`, which is read from its top, if one of the `unread` keys may
// change the arithmetic. One under `architecture` is taken to, unless it is
// zero or known to be harmless: llama.cpp adds such keys faster than families.
void RefuseUnreadKeys(Settings& metadata, std::string_view architecture,
                      std::span<const std::string_view> unread);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_GGUF_KEYS_H_
