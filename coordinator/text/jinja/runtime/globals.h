#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_GLOBALS_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_GLOBALS_H_

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/runtime/objects.h"
#include "coordinator/text/jinja/runtime/value.h"

namespace amoeba::jinja {

// The functions that every template can call, for one rendering. Owns the
// namespaces that the template makes, which can hold each other in cycles and
// in chains of any length, and empties them at the end.
class Globals {
 public:
  Globals() = default;
  Globals(const Globals&) = delete;
  Globals& operator=(const Globals&) = delete;
  ~Globals();

  std::optional<Value> Find(std::string_view name);

 private:
  Value MakeNamespace(const Arguments& arguments);

  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_GLOBALS_H_
