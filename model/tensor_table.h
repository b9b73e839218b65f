#ifndef AMOEBA_MODEL_TENSOR_TABLE_H_
#define AMOEBA_MODEL_TENSOR_TABLE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "model/model_spec.h"
#include "model/stored_tensor.h"

namespace amoeba {

// The tensors of all of a checkpoint's files, by name. It is the only maker of
// placed `WeightRef`s, and each lies within its file.
class TensorTable {
 public:
  // `checkpoint` names the whole in messages.
  explicit TensorTable(std::string checkpoint);

  absl::Status AddFile(std::string path, int64_t bytes,
                       std::vector<StoredTensor> tensors);

  const std::vector<std::string>& files() const { return files_; }
  bool Has(std::string_view name) const { return entries_.contains(name); }
  // The outermost dimension of a matrix, which must be from 1 to `max`.
  absl::StatusOr<int> Rows(std::string_view name, int max) const;

  // The first matrix of tensor `name`, which must be `stacked` matrices of
  // `rows` by `cols`, one after another.
  absl::StatusOr<WeightRef> Take(std::string_view name, int rows, int cols,
                                 int stacked = 1);
  // A vector, which must not be quantised.
  absl::StatusOr<WeightRef> TakeVector(std::string_view name, int size);
  // Lets `name`, if it exists, pass `CheckAllTaken`.
  void Ignore(std::string_view name);

  // Fails if a tensor whose name starts with `prefix` is left. It would belong
  // to a feature, such as a bias, without which results are silently wrong.
  absl::Status CheckAllTaken(std::string_view prefix) const;
  // Fails if two taken tensors share bytes, the mark of a damaged header.
  absl::Status CheckNoOverlap() const;

 private:
  struct Entry {
    StoredTensor tensor;
    int file = 0;
    bool taken = false;
    int64_t bytes = 0;  // Known once it is taken.
  };

  absl::Status Missing(std::string_view name) const;
  // "FILE: tensor NAME".
  std::string Describe(const Entry& entry) const;

  std::string checkpoint_;
  std::vector<std::string> files_;
  std::vector<int64_t> file_bytes_;
  absl::flat_hash_map<std::string, Entry> entries_;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_TENSOR_TABLE_H_
