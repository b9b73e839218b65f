#include "model/families/family.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace amoeba {

absl::StatusOr<const Family*> FindFamily(std::string_view Family::* field,
                                         std::string_view name,
                                         std::string_view file) {
  std::vector<std::string_view> known;
  for (const Family* family :
       {&kGraniteMoe, &kLlama, &kMistral, &kMixtral, &kQwen3Moe}) {
    if ((family->*field).empty()) continue;
    if (family->*field == name) return family;
    known.push_back(family->*field);
  }
  return absl::UnimplementedError(
      absl::StrCat(file, ": the architecture \"", name,
                   "\" is not supported. The supported ones are ",
                   absl::StrJoin(known, ", "), "."));
}

}  // namespace amoeba
