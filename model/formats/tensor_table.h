#ifndef AMOEBA_MODEL_FORMATS_TENSOR_TABLE_H_
#define AMOEBA_MODEL_FORMATS_TENSOR_TABLE_H_

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "model/formats/stored_tensor.h"
#include "model/spec/weight_ref.h"

namespace amoeba {

// What the tensors of quantised matrices do not tell by themselves.
struct QuantLayout {
  enum Packing : uint8_t { kByNames, kGptq, kGptqV2, kAwq, kGguf };

  Packing packing = kByNames;
  // The weights that share a scale, where the number of scales leaves a doubt.
  int block_rows = 128;
  int block_cols = 128;
};

// The tensors of all of a checkpoint's files, by name. It is the only maker of
// placed `WeightRef`s, and each lies within its file.
//
// A name also stands for the tensors that hold a quantised matrix in parts,
// which tensor_parts.cc lists.
// Shapes are compared without their dimensions of one.
class TensorTable {
 public:
  // `checkpoint` names the whole in messages.
  explicit TensorTable(std::string checkpoint, QuantLayout layout = {});

  absl::Status AddFile(std::string path, int64_t bytes,
                       std::vector<StoredTensor> tensors);

  // From now on, MODULE.scale, unless all are 1, has a factor for each FP8 or
  // NVFP4 matrix of MODULE.weight.
  void UseGgufLayout() { layout_.packing = QuantLayout::kGguf; }

  // For a table without files. It then has no name, but gives any that is
  // taken, unplaced and with the type that `type_of` says.
  using TypeOf =
      std::function<WeightType(std::string_view name, int rows, int cols)>;
  void Imagine(TypeOf type_of) { imagined_ = std::move(type_of); }

  const std::vector<std::string>& files() const { return files_; }
  // All the tensors by name, with offsets as if the files lay end to end.
  std::vector<StoredTensor> List() const;
  bool Has(std::string_view name) const;
  bool HasNameEndingIn(std::string_view suffix) const;
  // Whether both exist and are the same bytes, as PyTorch saves tied weights.
  bool AreTied(std::string_view name, std::string_view other) const;
  // The innermost dimension, or 0 if there is none.
  uint64_t Cols(std::string_view name) const;
  // The outermost dimension of a matrix, which must be from 1 to `max`.
  absl::StatusOr<int> Rows(std::string_view name, int max) const;

  absl::StatusOr<WeightRef> Take(std::string_view name, int rows, int cols);
  // The `count` matrices of a tensor of [count, rows, cols]. If `transposed`,
  // the file has [count, cols, rows] instead, unless the tensor is MXFP4.
  absl::StatusOr<std::vector<WeightRef>> TakeStack(std::string_view name,
                                                   int count, int rows,
                                                   int cols,
                                                   bool transposed = false);
  // Floats to look up in, such as a norm's weights or a convolution's taps.
  absl::StatusOr<WeightRef> TakeTable(std::string_view name, int rows,
                                      int cols);
  // A matrix of whole numbers, which are read as F32.
  absl::StatusOr<WeightRef> TakeIds(std::string_view name, int rows, int cols);
  // Lets all that start with `prefix` and end with `suffix` pass
  // `CheckAllTaken`.
  void IgnoreAll(std::string_view prefix, std::string_view suffix = "");
  // Notes that `name`, if it exists, must equal the taken tensor `original`.
  void ExpectCopy(std::string name, std::string original);

  // Fails if a tensor whose name starts with `prefix` is left. It would belong
  // to a feature, such as a bias, without which results are silently wrong.
  absl::Status CheckAllTaken(std::string_view prefix) const;
  // Fails if two taken tensors share bytes, the mark of a damaged header.
  absl::Status CheckNoOverlap() const;
  // Reads the expected copies, and fails if one differs from its original.
  absl::Status CheckCopies() const;

 private:
  struct Entry {
    StoredTensor tensor;
    int file = 0;
    bool taken = false;
    int64_t bytes = 0;  // Known once it is taken.
  };

  // The first matrix of a stack as the file lays it out, and whether that is
  // the transpose of what is wanted.
  struct FirstMatrix {
    WeightRef weights;
    bool transposed = false;
  };

  class PartFinder;

  absl::StatusOr<FirstMatrix> TakeFirst(std::string_view name, int count,
                                        int rows, int cols, bool transposed);
  // These two are in tensor_parts.cc.
  bool IsInParts(std::string_view name) const;
  absl::StatusOr<FirstMatrix> TakeFirstInParts(std::string_view name, int count,
                                               int rows, int cols,
                                               bool transposed);
  // Takes `name`, which must have one of `types` and the shape `dims`.
  absl::StatusOr<const Entry*> Claim(std::string_view name,
                                     std::span<const std::string_view> types,
                                     std::initializer_list<int> dims);

  absl::Status ByColumns(const Entry& entry) const;
  absl::Status Missing(std::string_view name) const;
  absl::Status PartialBlock(const Entry& entry, int cols,
                            const BlockFormat& format) const;
  // "FILE: tensor NAME".
  std::string Describe(const Entry& entry) const;

  std::string checkpoint_;
  QuantLayout layout_;
  TypeOf imagined_;
  std::vector<std::string> files_;
  std::vector<int64_t> file_bytes_;
  absl::flat_hash_map<std::string, Entry> entries_;
  std::map<std::string, std::string> originals_;  // By the names of copies.
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_TENSOR_TABLE_H_
