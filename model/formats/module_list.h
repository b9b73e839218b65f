#ifndef AMOEBA_MODEL_FORMATS_MODULE_LIST_H_
#define AMOEBA_MODEL_FORMATS_MODULE_LIST_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "base/json.h"

namespace re2 {
class RE2;
}  // namespace re2

namespace amoeba {

// The modules that a quantiser's config lists, by names, shell patterns or
// "re:" and a regular expression. A name also stands for all within it. Only
// estimates depend on it, so what it cannot read matches nothing.
class ModuleList {
 public:
  // Takes a list of texts.
  void AddAll(const Json& patterns);
  void Add(std::string_view pattern);

  // What comes before "layers." does not count, since writers differ on it.
  bool Has(std::string_view module) const;

 private:
  absl::flat_hash_set<std::string> names_;
  std::vector<std::shared_ptr<const re2::RE2>> expressions_;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_MODULE_LIST_H_
