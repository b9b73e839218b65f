#ifndef AMOEBA_COORDINATOR_TEXT_GGUF_FORMAT_H_
#define AMOEBA_COORDINATOR_TEXT_GGUF_FORMAT_H_

#include "absl/status/statusor.h"
#include "coordinator/text/tokenizer.h"
#include "model/formats/gguf_file.h"

namespace amoeba {

// Whether the file is of a model that works on token ids alone.
bool LacksVocabulary(const GgufFile& file);

// Reads the tokenizer.* keys.
absl::StatusOr<TextModel> ReadGgufTextModel(const GgufFile& file);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_GGUF_FORMAT_H_
