#include "model/tensor_table.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/weight_type.h"

namespace amoeba {
namespace {

constexpr size_t kMaxTensors = 1 << 19;

// Writers differ on whether they keep outer dimensions of one.
std::span<const uint64_t> Squeezed(std::span<const uint64_t> dims) {
  while (dims.size() > 1 && dims.front() == 1) dims = dims.subspan(1);
  return dims;
}

std::string ShapeText(std::span<const uint64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ", "), "]");
}

std::string SupportedTypes() {
  return absl::StrJoin(kBlockFormats, ", ",
                       [](std::string* out, const BlockFormat& format) {
                         out->append(format.name);
                       });
}

}  // namespace

TensorTable::TensorTable(std::string checkpoint)
    : checkpoint_(std::move(checkpoint)) {}

absl::Status TensorTable::AddFile(std::string path, int64_t bytes,
                                  std::vector<StoredTensor> tensors) {
  if (entries_.size() + tensors.size() > kMaxTensors) {
    return absl::InvalidArgumentError(absl::StrCat(
        checkpoint_, " has more than the limit of ", kMaxTensors, " tensors"));
  }
  const auto file = static_cast<int>(files_.size());
  files_.push_back(std::move(path));
  file_bytes_.push_back(bytes);
  for (StoredTensor& tensor : tensors) {
    const auto [entry, is_new] = entries_.try_emplace(tensor.name);
    entry->second = {.tensor = std::move(tensor), .file = file};
    if (!is_new) {
      return absl::DataLossError(
          absl::StrCat(Describe(entry->second), " appears twice"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int> TensorTable::Rows(std::string_view name, int max) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return Missing(name);
  const std::vector<uint64_t>& dims = found->second.tensor.dims;
  if (dims.size() != 2 || dims[0] == 0 || std::cmp_greater(dims[0], max)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(found->second), " has the shape ",
                     ShapeText(dims), ", but must have 1 to ", max, " rows"));
  }
  return static_cast<int>(dims[0]);
}

absl::StatusOr<WeightRef> TensorTable::Take(std::string_view name, int rows,
                                            int cols, int stacked) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return Missing(name);
  Entry& entry = found->second;
  const StoredTensor& tensor = entry.tensor;

  const auto* format =
      std::ranges::find(kBlockFormats, tensor.type, &BlockFormat::name);
  if (format == kBlockFormats.end()) {
    return absl::UnimplementedError(absl::StrCat(
        Describe(entry), " has the type ", tensor.type,
        ", a quantisation that is not supported. Use a checkpoint that holds "
        "only ",
        SupportedTypes(), "."));
  }
  const uint64_t expected[] = {static_cast<uint64_t>(stacked),
                               static_cast<uint64_t>(rows),
                               static_cast<uint64_t>(cols)};
  if (!std::ranges::equal(Squeezed(tensor.dims), Squeezed(expected))) {
    return absl::InvalidArgumentError(absl::StrCat(
        Describe(entry), " has the shape ", ShapeText(tensor.dims),
        ", but the model's settings call for ", ShapeText(Squeezed(expected))));
  }
  if (cols % format->values != 0) {
    return absl::DataLossError(absl::StrCat(
        Describe(entry), " has rows of ", cols, " values, which do not fill ",
        format->name, " blocks of ", format->values));
  }
  const MatrixShape shape = {.type = format->type, .rows = rows, .cols = cols};
  const int64_t bytes = shape.file_bytes() * stacked;
  const int64_t size = file_bytes_[entry.file];
  if (std::cmp_greater(tensor.offset, size - bytes)) {
    return absl::DataLossError(
        absl::StrCat(files_[entry.file], " is truncated: it has ", size,
                     " bytes, but tensor ", name, " needs ", bytes,
                     " from byte ", tensor.offset, ". Download it again."));
  }
  entry.taken = true;
  entry.bytes = bytes;
  return WeightRef{.file = entry.file,
                   .offset = static_cast<int64_t>(tensor.offset),
                   .shape = shape};
}

absl::StatusOr<WeightRef> TensorTable::TakeVector(std::string_view name,
                                                  int size) {
  ABSL_ASSIGN_OR_RETURN(const WeightRef weights, Take(name, 1, size));
  const BlockFormat& format = FormatOf(weights.shape.type);
  if (format.values > 1) {
    return absl::UnimplementedError(
        absl::StrCat(Describe(entries_.at(name)), " has the type ", format.name,
                     ", but a vector must not be quantised"));
  }
  return weights;
}

void TensorTable::Ignore(std::string_view name) {
  const auto found = entries_.find(name);
  if (found != entries_.end()) found->second.taken = true;
}

absl::Status TensorTable::CheckAllTaken(std::string_view prefix) const {
  // The least name, so that the message does not depend on the hash order.
  const Entry* left = nullptr;
  for (const auto& [name, entry] : entries_) {
    if (!entry.taken && name.starts_with(prefix) &&
        (left == nullptr || name < left->tensor.name)) {
      left = &entry;
    }
  }
  if (left == nullptr) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(
      Describe(*left),
      " has no place in this architecture with these settings. It may belong "
      "to a feature that is not supported, such as biases or shared experts."));
}

absl::Status TensorTable::CheckNoOverlap() const {
  std::vector<const Entry*> taken;
  for (const auto& [name, entry] : entries_) {
    if (entry.bytes > 0) taken.push_back(&entry);
  }
  std::ranges::sort(taken, {}, [](const Entry* entry) {
    return std::tie(entry->file, entry->tensor.offset, entry->tensor.name);
  });
  for (size_t i = 1; i < taken.size(); ++i) {
    const Entry& first = *taken[i - 1];
    const Entry& second = *taken[i];
    if (first.file == second.file &&
        first.tensor.offset + first.bytes > second.tensor.offset) {
      return absl::DataLossError(absl::StrCat(Describe(first), " overlaps ",
                                              second.tensor.name,
                                              ", so the file is damaged"));
    }
  }
  return absl::OkStatus();
}

absl::Status TensorTable::Missing(std::string_view name) const {
  return absl::NotFoundError(
      absl::StrCat(checkpoint_, " lacks the tensor ", name));
}

std::string TensorTable::Describe(const Entry& entry) const {
  return absl::StrCat(files_[entry.file], ": tensor ", entry.tensor.name);
}

}  // namespace amoeba
