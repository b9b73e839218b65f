#ifndef AMOEBA_COORDINATOR_CONSTRAINT_SCHEMA_DOCUMENT_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_SCHEMA_DOCUMENT_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/json.h"

namespace amoeba {

// A JSON Schema as a whole: its draft, its references, and the places that
// errors name. Its methods take schemas that lie within it.
class SchemaDocument {
 public:
  // `root` outlives it.
  explicit SchemaDocument(const OrderedJson& root);

  const OrderedJson& root() const { return root_; }
  // Draft 4 has no const, if, contains or propertyNames.
  bool is_draft_4() const { return is_draft_4_; }

  // What the $ref of `schema` names. Nothing is ever fetched.
  absl::StatusOr<const OrderedJson*> Resolve(const OrderedJson& schema) const;
  // Fails if a keyword of `schema` itself has a value of the wrong kind.
  absl::Status Check(const OrderedJson& schema) const;
  absl::Status Unenforceable(const OrderedJson& schema,
                             std::string_view keyword,
                             std::string_view why) const;
  // As in "#/properties/name".
  std::string PathOf(const OrderedJson& value) const;

 private:
  struct Place {
    const OrderedJson* parent = nullptr;
    std::string step;
    const OrderedJson* resource = nullptr;  // What "#" means there.
  };

  void Index(const OrderedJson& value, Place place);

  const OrderedJson& root_;
  bool is_draft_4_ = false;
  absl::flat_hash_map<const OrderedJson*, Place> places_;
  std::map<std::string, const OrderedJson*, std::less<>>
      named_;  // By id or #anchor.
};

// Null if `schema` has no such member.
const OrderedJson* Keyword(const OrderedJson& schema, std::string_view name);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_SCHEMA_DOCUMENT_H_
