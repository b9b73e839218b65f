#include "model/formats/gguf_file.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "model/formats/binary_reader.h"

namespace amoeba {
namespace {

constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 19;
constexpr uint32_t kMaxDims = 4;
constexpr int64_t kDefaultAlignment = 32;

// Numbered as in the file.
enum ValueType : uint8_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};
constexpr std::array kValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// Indexed by ggml's type number.
constexpr auto kTensorTypes = std::to_array<std::string_view>(
    {"F32",        "F16",        "Q4_0",       "Q4_1",     "Q4_2",    "Q4_3",
     "Q5_0",       "Q5_1",       "Q8_0",       "Q8_1",     "Q2_K",    "Q3_K",
     "Q4_K",       "Q5_K",       "Q6_K",       "Q8_K",     "IQ2_XXS", "IQ2_XS",
     "IQ3_XXS",    "IQ1_S",      "IQ4_NL",     "IQ3_S",    "IQ2_S",   "IQ4_XS",
     "I8",         "I16",        "I32",        "I64",      "F64",     "IQ1_M",
     "BF16",       "Q4_0_4_4",   "Q4_0_4_8",   "Q4_0_8_8", "TQ1_0",   "TQ2_0",
     "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4",   "Q1_0",
     "Q2_0",       "F8_E4M3"});

template <typename Stored, typename T>
std::vector<T> Widen(std::string_view bytes) {
  std::vector<T> items(bytes.size() / sizeof(Stored));
  for (size_t i = 0; i < items.size(); ++i) {
    Stored item;
    std::memcpy(&item, bytes.data() + i * sizeof item, sizeof item);
    items[i] = static_cast<T>(item);  // NOLINT(bugprone-signed-char-misuse)
  }
  return items;
}

template <typename T>
std::vector<T> Numbers(uint32_t type, std::string_view bytes) {
  switch (type) {
    case kInt8:
      return Widen<int8_t, T>(bytes);
    case kUint16:
      return Widen<uint16_t, T>(bytes);
    case kInt16:
      return Widen<int16_t, T>(bytes);
    case kUint32:
      return Widen<uint32_t, T>(bytes);
    case kInt32:
      return Widen<int32_t, T>(bytes);
    case kUint64:
      return Widen<uint64_t, T>(bytes);
    case kInt64:
      return Widen<int64_t, T>(bytes);
    case kFloat32:
      return Widen<float, T>(bytes);
    case kFloat64:
      return Widen<double, T>(bytes);
    default:
      return Widen<uint8_t, T>(bytes);
  }
}

absl::Status AppendString(BinaryReader& reader, std::string& out) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t length, reader.Read<uint64_t>());
  return reader.Append(length, 1, out);
}

// Names reach messages, so they must be short, printable ASCII.
absl::StatusOr<std::string> ReadName(BinaryReader& reader) {
  constexpr size_t kMaxNameBytes = 256;
  std::string name;
  ABSL_RETURN_IF_ERROR(AppendString(reader, name));
  return absl::CHexEscape(std::string_view(name).substr(0, kMaxNameBytes));
}

}  // namespace

absl::StatusOr<GgufFile> GgufFile::Open(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(BinaryReader reader, BinaryReader::Open(path));
  GgufFile file;
  file.path_ = path.string();
  file.size_ = reader.size();

  std::string magic;
  ABSL_RETURN_IF_ERROR(reader.Append(4, 1, magic));
  if (magic != "GGUF") {
    return absl::InvalidArgumentError(absl::StrCat(
        file.path_, " is not a GGUF file: it starts with \"",
        absl::CHexEscape(magic),
        "\". Name a GGUF file, or the folder of a Hugging Face model."));
  }
  ABSL_ASSIGN_OR_RETURN(const uint32_t version, reader.Read<uint32_t>());
  if (version != 2 && version != 3) {
    return absl::UnimplementedError(absl::StrCat(
        file.path_, " has GGUF version ", version,
        "; only little-endian files of versions 2 and 3 are supported"));
  }
  ABSL_ASSIGN_OR_RETURN(const uint64_t tensors, reader.Read<uint64_t>());
  ABSL_ASSIGN_OR_RETURN(const uint64_t keys, reader.Read<uint64_t>());
  if (tensors > kMaxTensors || keys > kMaxKeys) {
    return file.Damaged(absl::StrCat("it claims ", tensors, " tensors and ",
                                     keys, " keys, and the limits are ",
                                     kMaxTensors, " and ", kMaxKeys));
  }
  for (uint64_t i = 0; i < keys; ++i) {
    ABSL_RETURN_IF_ERROR(file.ReadValue(reader));
  }
  for (uint64_t i = 0; i < tensors; ++i) {
    ABSL_RETURN_IF_ERROR(file.ReadTensor(reader));
  }

  ABSL_ASSIGN_OR_RETURN(const int64_t alignment,
                        file.Int("general.alignment", kDefaultAlignment));
  if (!std::in_range<uint32_t>(alignment) ||
      !std::has_single_bit(static_cast<uint32_t>(alignment))) {
    return file.Damaged(absl::StrCat("general.alignment is ", alignment));
  }
  const int64_t data_start = RoundUp(reader.position(), alignment);
  for (StoredTensor& tensor : file.tensors_) tensor.offset += data_start;
  return file;
}

absl::Status GgufFile::ReadValue(BinaryReader& reader) {
  ABSL_ASSIGN_OR_RETURN(const std::string key, ReadName(reader));
  Value value;
  uint64_t count = 1;
  ABSL_ASSIGN_OR_RETURN(value.type, reader.Read<uint32_t>());
  if (value.type == kArray) {
    value.is_array = true;
    ABSL_ASSIGN_OR_RETURN(value.type, reader.Read<uint32_t>());
    ABSL_ASSIGN_OR_RETURN(count, reader.Read<uint64_t>());
  }
  if (value.type == kArray || value.type >= kValueBytes.size()) {
    return Damaged(absl::StrCat(key, " has values of type ", value.type));
  }
  if (value.type == kString) {
    for (uint64_t i = 0; i < count; ++i) {
      ABSL_RETURN_IF_ERROR(AppendString(reader, value.bytes));
      value.ends.push_back(static_cast<uint32_t>(value.bytes.size()));
    }
  } else {
    ABSL_RETURN_IF_ERROR(
        reader.Append(count, kValueBytes[value.type], value.bytes));
  }
  if (!values_.emplace(key, std::move(value)).second) {
    return Damaged(absl::StrCat(key, " appears twice"));
  }
  return absl::OkStatus();
}

absl::Status GgufFile::ReadTensor(BinaryReader& reader) {
  StoredTensor& tensor = tensors_.emplace_back();
  ABSL_ASSIGN_OR_RETURN(tensor.name, ReadName(reader));
  ABSL_ASSIGN_OR_RETURN(const uint32_t dims, reader.Read<uint32_t>());
  if (dims > kMaxDims) {
    return Damaged(absl::StrCat(tensor.name, " has ", dims, " dimensions"));
  }
  tensor.dims.resize(dims);
  for (uint32_t i = dims; i-- > 0;) {
    ABSL_ASSIGN_OR_RETURN(tensor.dims[i], reader.Read<uint64_t>());
  }
  ABSL_ASSIGN_OR_RETURN(const uint32_t type, reader.Read<uint32_t>());
  tensor.type = type < kTensorTypes.size() ? std::string(kTensorTypes[type])
                                           : absl::StrCat("number ", type);
  ABSL_ASSIGN_OR_RETURN(tensor.offset, reader.Read<uint64_t>());
  if (!std::in_range<int64_t>(tensor.offset)) {
    return Damaged(absl::StrCat(tensor.name, " starts at ", tensor.offset));
  }
  return absl::OkStatus();
}

absl::Status GgufFile::Damaged(std::string_view cause) const {
  return absl::DataLossError(absl::StrCat(path_, " is damaged: ", cause));
}

absl::StatusOr<const GgufFile::Value*> GgufFile::Find(std::string_view key,
                                                      Kind kind,
                                                      bool is_array) const {
  const auto found = values_.find(key);
  if (found == values_.end()) {
    return absl::NotFoundError(absl::StrCat(path_, " lacks the key ", key));
  }
  const Value& value = found->second;
  Kind actual = Kind::kInteger;
  if (value.type == kFloat32 || value.type == kFloat64) actual = Kind::kNumber;
  if (value.type == kBool) actual = Kind::kBoolean;
  if (value.type == kString) actual = Kind::kString;
  if (value.is_array == is_array &&
      (actual == kind || (actual == Kind::kInteger && kind == Kind::kNumber))) {
    return &value;
  }
  constexpr std::array kKindNames = {"integer", "number", "boolean", "string"};
  return absl::InvalidArgumentError(absl::StrCat(
      path_, ": ", key, " must be ", is_array ? "an array of " : "one ",
      kKindNames[static_cast<int>(kind)], is_array ? "s" : ""));
}

std::vector<std::string_view> GgufFile::Keys() const {
  std::vector<std::string_view> keys;
  keys.reserve(values_.size());
  for (const auto& [key, value] : values_) keys.push_back(key);
  return keys;
}

absl::StatusOr<int64_t> GgufFile::Int(std::string_view key,
                                      std::optional<int64_t> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  ABSL_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kInteger, false));
  return Numbers<int64_t>(value->type, value->bytes).front();
}

absl::StatusOr<double> GgufFile::Float(std::string_view key,
                                       std::optional<double> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  ABSL_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kNumber, false));
  return Numbers<double>(value->type, value->bytes).front();
}

absl::StatusOr<bool> GgufFile::Bool(std::string_view key,
                                    std::optional<bool> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  ABSL_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kBoolean, false));
  return value->bytes.front() != 0;
}

absl::StatusOr<std::string_view> GgufFile::String(
    std::string_view key, std::optional<std::string_view> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  ABSL_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kString, false));
  return std::string_view(value->bytes);
}

absl::StatusOr<std::vector<int64_t>> GgufFile::Ints(
    std::string_view key) const {
  ABSL_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kInteger, true));
  return Numbers<int64_t>(value->type, value->bytes);
}

absl::StatusOr<std::vector<int64_t>> GgufFile::Bools(
    std::string_view key) const {
  ABSL_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kBoolean, true));
  return Widen<uint8_t, int64_t>(value->bytes);
}

absl::StatusOr<std::vector<float>> GgufFile::Floats(
    std::string_view key) const {
  ABSL_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kNumber, true));
  return Numbers<float>(value->type, value->bytes);
}

absl::StatusOr<std::vector<std::string_view>> GgufFile::Strings(
    std::string_view key) const {
  ABSL_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kString, true));
  std::vector<std::string_view> strings;
  strings.reserve(value->ends.size());
  uint32_t start = 0;
  for (const uint32_t end : value->ends) {
    strings.emplace_back(value->bytes.data() + start, end - start);
    start = end;
  }
  return strings;
}

}  // namespace amoeba
