#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_NORMALIZERS_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_NORMALIZERS_H_

#include <cstdint>
#include <string>

#include "coordinator/text/stages/pattern.h"
#include "coordinator/text/stages/stages.h"

namespace amoeba {

enum class UnicodeForm : uint8_t { kNfc, kNfd, kNfkc, kNfkd };

Normalizer UnicodeNormalizer(UnicodeForm form);
Normalizer LowercaseNormalizer();
Normalizer PrependNormalizer(std::string prefix);
Normalizer ReplaceNormalizer(Pattern pattern, std::string replacement);
// Removes whitespace from the chosen ends.
Normalizer StripNormalizer(bool left, bool right);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_NORMALIZERS_H_
