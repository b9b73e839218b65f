#ifndef AMOEBA_MODEL_FORMATS_GGUF_FILE_H_
#define AMOEBA_MODEL_FORMATS_GGUF_FILE_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/formats/stored_tensor.h"

namespace amoeba {

class BinaryReader;

// The header of one GGUF file, of version 2 or 3. It opens whatever the types
// of its tensors, and even if their data is missing. Immutable.
class GgufFile {
 public:
  static absl::StatusOr<GgufFile> Open(const std::filesystem::path& path);

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }  // Of the whole file, in bytes.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

  bool Has(std::string_view key) const { return values_.contains(key); }
  std::vector<std::string_view> Keys() const;

  // Each fails, naming the file and the key, if the value is of another kind,
  // or is absent with no `fallback`. Integers of any width are one kind, and
  // can also be read as floats. Views last as long as this object.
  absl::StatusOr<int64_t> Int(std::string_view key,
                              std::optional<int64_t> fallback = {}) const;
  absl::StatusOr<double> Float(std::string_view key,
                               std::optional<double> fallback = {}) const;
  absl::StatusOr<bool> Bool(std::string_view key,
                            std::optional<bool> fallback = {}) const;
  absl::StatusOr<std::string_view> String(
      std::string_view key,
      std::optional<std::string_view> fallback = {}) const;
  absl::StatusOr<std::vector<int64_t>> Ints(std::string_view key) const;
  absl::StatusOr<std::vector<int64_t>> Bools(std::string_view key) const;
  absl::StatusOr<std::vector<float>> Floats(std::string_view key) const;
  absl::StatusOr<std::vector<std::string_view>> Strings(
      std::string_view key) const;

 private:
  // A scalar, or an array of them.
  struct Value {
    uint32_t type = 0;
    bool is_array = false;
    std::string bytes;           // The items, one after another.
    std::vector<uint32_t> ends;  // Of each item in `bytes`, for strings.
  };
  enum class Kind : uint8_t { kInteger, kNumber, kBoolean, kString };

  GgufFile() = default;

  absl::Status ReadValue(BinaryReader& reader);
  absl::Status ReadTensor(BinaryReader& reader);
  absl::Status Damaged(std::string_view cause) const;
  absl::StatusOr<const Value*> Find(std::string_view key, Kind kind,
                                    bool is_array) const;

  std::string path_;
  int64_t size_ = 0;
  std::map<std::string, Value, std::less<>> values_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_GGUF_FILE_H_
