#ifndef AMOEBA_MODEL_FAMILIES_COMMON_PLACER_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_PLACER_H_

#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "model/formats/tensor_table.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Modules, each with a ".weight" and perhaps a ".bias".
struct AttentionNames {
  std::string_view norm;
  std::string_view query;
  std::string_view key;
  std::string_view value;
  std::string_view output;
  std::string_view query_norm = {};
  std::string_view key_norm = {};
  // If it is there, it has the rows of the query, the key and the value.
  std::string_view fused = {};
};

struct LatentAttentionNames {
  std::string_view norm;
  std::string_view query;  // Straight from the input.
  std::string_view query_down;
  std::string_view query_norm;
  std::string_view query_up;
  std::string_view latent;  // Followed by the rows of the rotated key.
  std::string_view latent_norm;
  std::string_view heads;  // Each head's key rows and then its value rows.
  // In place of `heads`, stacks that are shaped as the outline has them.
  std::string_view key_heads = {};
  std::string_view value_heads = {};
  std::string_view output;
};

// A `#` stands for an expert's number; without one, a tensor stacks all the
// experts. If `gate` equals `up`, each expert's gate rows precede its up rows.
struct ExpertNames {
  std::string_view gate;
  std::string_view up;
  std::string_view down;
  // What follows each of those names.
  std::string_view weight = ".weight";
  std::string_view bias = ".bias";
  bool interleaved = false;  // Gate and up rows alternate instead.
  bool transposed = false;   // Matrices are stored as [inputs, outputs].
};

// Gives the parts of an outline their types and places, from the tensors whose
// names start with one prefix. It owns neither them nor the status.
//
// The first error stays in `status`, so a family places straight through and
// its caller checks once. An optional part that the outline lacks is skipped.
class Placer {
 public:
  Placer(TensorTable& tensors, absl::Status& status)
      : tensors_(&tensors), status_(&status) {}

  // For the names that go on with `part`, or with `part`, `index` and a dot.
  Placer Under(std::string_view part) const;
  Placer Under(std::string_view part, int index) const;

  bool Has(std::string_view name) const;
  // The first of `modules` that has a weight, or else the first of all.
  std::string_view Either(
      std::initializer_list<std::string_view> modules) const;
  void Fail(const absl::Status& error) const { status_->Update(error); }
  // Lets all that starts with `part` pass `CheckAllTaken`.
  void Ignore(std::string_view part) const;
  // Fails if a tensor under the prefix has been neither placed nor ignored.
  void CheckAllTaken() const;

  // These take the names of tensors. A table must not be quantised.
  void Matrix(std::string_view name, WeightRef& matrix) const;
  void Table(std::string_view name, WeightRef& table) const;
  void Table(std::string_view name, std::optional<WeightRef>& table) const;
  void Ids(std::string_view name, WeightRef& matrix) const;
  // A stored head is used even if the outline ties it, as transformers does.
  // Fails if either module has another tensor, such as a bias or a scale.
  void Vocabulary(std::string_view embedding, std::string_view head,
                  ModelSpec& spec) const;

  // Notes that `name`, if it is there, must equal `original`.
  void Copy(std::string_view name, std::string_view original) const;

  // These take the names of modules.
  void Norm(std::string_view name, NormSpec& norm) const;
  void Norm(std::string_view name, std::optional<NormSpec>& norm) const;
  void Linear(std::string_view name, LinearSpec& linear) const;
  void Linear(std::string_view name, std::optional<LinearSpec>& linear) const;
  // The rows of each part follow those of the one before it.
  void Joined(std::string_view name, std::span<WeightRef* const> parts) const;
  void Joined(std::string_view name, WeightRef& first,
              WeightRef& second) const {
    Joined(name, std::array{&first, &second});
  }
  // The projections of Qwen3-Next, which go by key heads: queries, keys, values
  // and gates in one module, and strengths and time steps in another.
  void MixedAndGate(std::string_view name, DeltaNetSpec& net) const;
  void StrengthAndTimeStep(std::string_view name, DeltaNetSpec& net) const;
  // Leaves out the sinks and the position bias.
  void Attention(const AttentionNames& names, AttentionSpec& attention) const;
  void LatentAttention(const LatentAttentionNames& names,
                       LatentAttentionSpec& attention) const;
  void Experts(const ExpertNames& names, std::span<ExpertSpec> experts) const;
  bool HasExperts(const ExpertNames& names) const;
  // Whether only `transposed` would make these stacks fit `expert`. Gates and
  // ups must share one.
  bool AreTransposed(const ExpertNames& names, const ExpertSpec& expert) const;

 private:
  // One module holds the rows of all the `parts`, in `groups` groups. Each
  // group has some rows of each part in turn. A matrix that is listed several
  // times takes all its rows of one listing before those of the next.
  struct GroupedPart {
    WeightRef* weights;
    int rows;  // In each group.
  };
  void Grouped(std::string_view name, int groups,
               std::initializer_list<GroupedPart> parts) const;
  // The biases may be fused too, or apart.
  void FusedProjections(const AttentionNames& names,
                        AttentionSpec& attention) const;
  // One matrix, or one row of biases, for each of `count` experts or heads.
  // After an error they are unplaced.
  std::vector<WeightRef> Matrices(std::string_view name, int count,
                                  const MatrixShape& shape,
                                  bool transposed = false) const;
  std::vector<WeightRef> Biases(std::string_view name, int count,
                                int width) const;
  std::string FullName(std::string_view name) const;
  void Keep(const absl::StatusOr<WeightRef>& placed, WeightRef& weights) const;

  TensorTable* tensors_;
  absl::Status* status_;
  std::string prefix_;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_PLACER_H_
