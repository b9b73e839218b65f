#ifndef AMOEBA_COORDINATOR_API_REQUEST_BODY_H_
#define AMOEBA_COORDINATOR_API_REQUEST_BODY_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"

namespace amoeba {

class RequestBody;

// A place in a request's JSON. One that is absent or null reads as nothing. So
// does one of the wrong type or range, which also leaves a fault with the body.
// The body must outlive it.
class Field {
 public:
  explicit operator bool() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_list_of_numbers() const;

  // An object's member, which then counts as read.
  Field operator[](std::string_view name) const;
  // All of an object's members with their names, which does not read them.
  std::vector<std::pair<std::string, Field>> Members() const;
  std::vector<Field> Items(int most) const;

  std::optional<bool> Flag() const;
  std::optional<std::string> Text() const;
  std::string RequiredText() const { return Required().Text().value_or(""); }
  std::optional<int> Integer(int least = std::numeric_limits<int>::min(),
                             int most = std::numeric_limits<int>::max()) const;
  // Any integer of 64 bits, signed or not.
  std::optional<uint64_t> Bits() const;
  std::optional<float> Number() const;
  std::vector<int32_t> TokenIds() const;
  // Only if it is present.
  const nlohmann::ordered_json& json() const { return *value_; }
  const std::string& path() const { return path_; }

  // Leaves a fault whose message is the field's path and then `why`.
  void Refuse(std::string_view why) const;
  // Refuses the field if it is absent, and returns it.
  Field Required() const;
  // Whether an object has such a member that is not null and has not been read.
  bool HasUnread(std::string_view name) const;
  // Refuses the first of an object's members that has not been read.
  void RefuseUnread() const;

 private:
  friend class RequestBody;

  Field(RequestBody& body, const nlohmann::ordered_json* value,
        std::string path);

  // Whether the field is present and `fits`. If not, it must be `kind`.
  bool Expect(bool fits, std::string_view kind) const;
  Field Member(std::string_view name,
               const nlohmann::ordered_json* value) const;

  RequestBody* body_;
  const nlohmann::ordered_json* value_;
  std::string path_;
};

// A request's JSON object and the first fault that reading it has found, so
// that a route can read all its fields and check once. Not thread-safe.
class RequestBody {
 public:
  static absl::StatusOr<std::unique_ptr<RequestBody>> Parse(
      std::string_view text);

  explicit RequestBody(nlohmann::ordered_json json);
  ~RequestBody();

  Field root() { return {*this, json_.get(), ""}; }

  // Call it when all has been read.
  absl::Status Check() const { return fault_; }

 private:
  friend class Field;

  const std::unique_ptr<const nlohmann::ordered_json> json_;
  absl::flat_hash_set<const nlohmann::ordered_json*> read_;
  absl::Status fault_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_API_REQUEST_BODY_H_
