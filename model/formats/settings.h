#ifndef AMOEBA_MODEL_FORMATS_SETTINGS_H_
#define AMOEBA_MODEL_FORMATS_SETTINGS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"

namespace amoeba {

// Checked access to a config.json or to GGUF metadata, by dotted keys.
//
// It keeps the first error and answers with a harmless value instead, so a
// family reads straight through and its caller checks `status()` once.
class Settings {
 public:
  struct Null {};
  struct Compound {};  // Whatever is none of the other kinds.
  using Value = std::variant<Null, Compound, bool, int64_t, double, std::string,
                             std::vector<int64_t>>;
  using Source = std::function<std::optional<Value>(std::string_view key)>;

  // Looks for a key under `section` first, unless that is empty, and then at
  // the top. `file` starts every message.
  Settings(std::string file, std::string section, Source source);

  const std::string& file() const { return file_; }
  const absl::Status& status() const { return status_; }

  // Whether `key` has a value other than null.
  bool Has(std::string_view key) const;
  // The same, but zero does not count either: GGUF writes that for "unset".
  bool IsSet(std::string_view key) const;
  bool IsNull(std::string_view key) const;

  // Each gives `fallback` for a key that is absent or null, and fails if there
  // is none.
  int Count(std::string_view key, int max, std::optional<int> fallback = {});
  int CountOrZero(std::string_view key, int max, int fallback = 0);
  // A count for each of `size` items: a list of them, or one for all.
  std::vector<int> Counts(std::string_view key, int size, int max,
                          int fallback);
  double Positive(std::string_view key, std::optional<double> fallback = {});
  double Number(std::string_view key, double fallback);
  bool Flag(std::string_view key, bool fallback);
  // A flag that may also be a number, as Python would test it.
  bool IsTrue(std::string_view key, bool fallback);
  // Item `index` of a list of numbers or flags, or the one for all items.
  double Item(std::string_view key, int index, double fallback);
  // Empty if it is absent.
  std::string Text(std::string_view key);
  // Shortened and escaped, so that it can go into a message.
  std::string Name(std::string_view key,
                   std::optional<std::string_view> fallback = {});
  // A list of integers, one integer or nothing.
  std::vector<int64_t> Ints(std::string_view key);

  // Fail with "FILE: KEY PROBLEM", and with "FILE: FEATURE (KEY) is not
  // supported".
  void Reject(std::string_view key, std::string_view problem);
  void Refuse(std::string_view key, std::string_view feature);

 private:
  std::optional<Value> Find(std::string_view key) const;
  template <typename T>
  std::optional<T> Get(std::string_view key, std::string_view kind,
                       bool required);
  // Fails, and gives `min`, if `value` is out of range.
  int InRange(std::string_view key, int64_t value, int min, int max);
  std::string FullName(std::string_view key) const;

  std::string file_;
  std::string prefix_;
  Source source_;
  absl::Status status_;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_SETTINGS_H_
