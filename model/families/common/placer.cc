#include "model/families/common/placer.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "model/families/common/parts.h"
#include "model/spec/weight_views.h"

namespace amoeba {
namespace {

bool IsNumbered(std::string_view name) { return absl::StrContains(name, '#'); }

std::string Numbered(std::string_view name, int number) {
  return absl::StrReplaceAll(name, {{"#", absl::StrCat(number)}});
}

std::string WeightOf(std::string_view module) {
  return absl::StrCat(module, ".weight");
}

}  // namespace

Placer Placer::Under(std::string_view part) const {
  Placer inner = *this;
  inner.prefix_ += part;
  return inner;
}

Placer Placer::Under(std::string_view part, int index) const {
  return Under(absl::StrCat(part, index, "."));
}

bool Placer::Has(std::string_view name) const {
  return tensors_->Has(FullName(name));
}

std::string_view Placer::Either(
    std::initializer_list<std::string_view> modules) const {
  for (const std::string_view module : modules) {
    if (Has(WeightOf(module))) return module;
  }
  return *modules.begin();
}

void Placer::Ignore(std::string_view part) const {
  tensors_->IgnoreAll(FullName(part));
}

void Placer::CheckAllTaken() const {
  status_->Update(tensors_->CheckAllTaken(prefix_));
}

void Placer::Matrix(std::string_view name, WeightRef& matrix) const {
  Keep(tensors_->Take(FullName(name), matrix.shape.rows, matrix.shape.cols),
       matrix);
}

void Placer::Table(std::string_view name, WeightRef& table) const {
  Keep(tensors_->TakeTable(FullName(name), table.shape.rows, table.shape.cols),
       table);
}

void Placer::Table(std::string_view name,
                   std::optional<WeightRef>& table) const {
  if (table) Table(name, *table);
}

void Placer::Ids(std::string_view name, WeightRef& matrix) const {
  Keep(tensors_->TakeIds(FullName(name), matrix.shape.rows, matrix.shape.cols),
       matrix);
}

void Placer::Vocabulary(std::string_view embedding, std::string_view head,
                        ModelSpec& spec) const {
  if (tensors_->AreTied(FullName(embedding), FullName(head))) {
    spec.head.reset();
    Ignore(head);
  } else if (Has(head) && Has(embedding)) {
    spec.head = spec.embedding;
  } else if (Has(head) && !spec.head) {
    embedding = head;  // Some writers keep the other name of a tied pair.
  }
  Table(absl::StrCat(absl::StripSuffix(head, "weight"), "bias"),
        spec.head_bias);
  Matrix(embedding, spec.embedding);
  if (spec.head) Matrix(head, *spec.head);
  for (const std::string_view name : {embedding, head}) {
    Under(absl::StripSuffix(name, "weight")).CheckAllTaken();
  }
}

void Placer::Copy(std::string_view name, std::string_view original) const {
  tensors_->ExpectCopy(FullName(name), FullName(original));
}

void Placer::Norm(std::string_view name, NormSpec& norm) const {
  if (norm.weight.shape.rows == 0) return;
  Table(WeightOf(name), norm.weight);
  Table(absl::StrCat(name, ".bias"), norm.bias);
}

void Placer::Norm(std::string_view name, std::optional<NormSpec>& norm) const {
  if (norm) Norm(name, *norm);
}

void Placer::Linear(std::string_view name, LinearSpec& linear) const {
  if (linear.outputs() == 0) return;
  Matrix(WeightOf(name), linear.weights);
  Table(absl::StrCat(name, ".bias"), linear.bias);
}

void Placer::Linear(std::string_view name,
                    std::optional<LinearSpec>& linear) const {
  if (linear) Linear(name, *linear);
}

void Placer::Attention(const AttentionNames& names,
                       AttentionSpec& attention) const {
  Norm(names.norm, attention.norm);
  if (!names.fused.empty() && Has(WeightOf(names.fused))) {
    FusedProjections(names, attention);
  } else {
    Linear(names.query, attention.query);
    Linear(names.key, attention.key);
    Linear(names.value, attention.value);
  }
  Linear(names.output, attention.output);
  Norm(names.query_norm, attention.query_norm);
  Norm(names.key_norm, attention.key_norm);
}

void Placer::FusedProjections(const AttentionNames& names,
                              AttentionSpec& attention) const {
  const int rows = attention.query.outputs() + attention.key.outputs() +
                   attention.value.outputs();
  LinearSpec all = amoeba::Linear(rows, attention.query.weights.shape.cols,
                                  Has(absl::StrCat(names.fused, ".bias")));
  Linear(names.fused, all);
  int first = 0;
  for (const auto& [name, part] : {std::pair(names.query, &attention.query),
                                   std::pair(names.key, &attention.key),
                                   std::pair(names.value, &attention.value)}) {
    const int outputs = part->outputs();
    if (outputs == 0) continue;
    part->weights = SliceRows(all.weights, first, outputs);
    if (all.bias) {
      part->bias = all.bias;
      part->bias->offset +=
          int64_t{first} * FormatOf(all.bias->shape.type).bytes;
      part->bias->shape.cols = outputs;
    } else {
      Table(absl::StrCat(name, ".bias"), part->bias);
    }
    first += outputs;
  }
}

void Placer::LatentAttention(const LatentAttentionNames& names,
                             LatentAttentionSpec& attention) const {
  Norm(names.norm, attention.norm);
  Linear(names.query_down, attention.query_down);
  Norm(names.query_norm, attention.query_norm);
  Linear(attention.query_down ? names.query_up : names.query, attention.query);
  Norm(names.latent_norm, attention.latent_norm);
  Linear(names.output, attention.output);

  const int latent = attention.latent.outputs();
  WeightRef both =
      Unplaced(attention.key_dim(), attention.latent.weights.shape.cols);
  Matrix(WeightOf(names.latent), both);
  attention.latent.weights = SliceRows(both, 0, latent);
  attention.rope_key.weights =
      SliceRows(both, latent, attention.rope_key.outputs());

  const int heads = attention.heads();
  const MatrixShape key = attention.key_heads.front().shape;
  const MatrixShape value = attention.value_heads.front().shape;
  if (!names.key_heads.empty() && Has(WeightOf(names.key_heads))) {
    attention.key_heads = Matrices(WeightOf(names.key_heads), heads, key);
    attention.value_heads = Matrices(WeightOf(names.value_heads), heads, value);
    return;
  }
  const int rows = key.cols + value.rows;
  WeightRef all = Unplaced(heads * rows, latent);
  Matrix(WeightOf(names.heads), all);
  for (int i = 0; i < heads; ++i) {
    attention.key_heads[i] = Transpose(SliceRows(all, i * rows, key.cols));
    attention.value_heads[i] = SliceRows(all, i * rows + key.cols, value.rows);
  }
}

void Placer::Experts(const ExpertNames& names,
                     std::span<ExpertSpec> experts) const {
  if (experts.empty()) return;
  const auto count = static_cast<int>(experts.size());
  // Places one matrix of every expert, with its bias. It is part `part` of the
  // `parts` that share the tensor.
  const auto place = [&](std::string_view name, WeightRef ExpertSpec::* matrix,
                         std::optional<WeightRef> ExpertSpec::* bias, int part,
                         int parts) {
    MatrixShape shape = (experts.front().*matrix).shape;
    const int rows = shape.rows;
    const int first = names.interleaved ? part : part * rows;
    const int step = names.interleaved ? parts : 1;
    shape.rows *= parts;
    const std::vector<WeightRef> matrices = Matrices(
        absl::StrCat(name, names.weight), count, shape, names.transposed);
    for (int i = 0; i < count; ++i) {
      experts[i].*matrix = SliceRows(matrices[i], first, rows, step);
    }
    if (!(experts.front().*bias)) return;
    // No format has the biases of a gate and of its up matrix end to end.
    const std::vector<WeightRef> biases =
        Biases(absl::StrCat(name, names.bias), count, rows * step);
    if (step > 1 && biases.front().view) {
      status_->Update(absl::UnimplementedError(absl::StrCat(
          tensors_->files()[biases.front().file], ": tensor ", FullName(name),
          names.bias,
          " is interleaved and lies column after column, which is not "
          "supported. Use a safetensors or GGUF copy of the model.")));
      return;
    }
    for (int i = 0; i < count; ++i) {
      experts[i].*bias =
          step == 1 ? biases[i] : EveryNthValue(biases[i], first, step);
    }
  };
  const int parts = names.gate == names.up ? 2 : 1;
  if (experts.front().has_gate()) {
    place(names.gate, &ExpertSpec::gate, &ExpertSpec::gate_bias, 0, parts);
  }
  place(names.up, &ExpertSpec::up, &ExpertSpec::up_bias, parts - 1, parts);
  place(names.down, &ExpertSpec::down, &ExpertSpec::down_bias, 0, 1);
}

bool Placer::AreTransposed(const ExpertNames& names,
                           const ExpertSpec& expert) const {
  // If one stack's matrices are square, the other's are not.
  const auto has_cols = [&](std::string_view name, int cols) {
    return std::cmp_equal(
        tensors_->Cols(FullName(absl::StrCat(name, names.weight))), cols);
  };
  return has_cols(names.up, 2 * expert.up.shape.rows) &&
         has_cols(names.down, expert.down.shape.rows);
}

void Placer::Joined(std::string_view name,
                    std::span<WeightRef* const> parts) const {
  WeightRef all = Unplaced(0, parts[0]->shape.cols);
  for (const WeightRef* part : parts) all.shape.rows += part->shape.rows;
  Matrix(WeightOf(name), all);
  int first = 0;
  for (WeightRef* part : parts) {
    *part = SliceRows(all, first, part->shape.rows);
    first += part->shape.rows;
  }
}

void Placer::MixedAndGate(std::string_view name, DeltaNetSpec& net) const {
  const int values = net.value_heads / net.key_heads * net.value_dim;
  WeightRef* const mixed = &net.mixed.weights;
  Grouped(name, net.key_heads,
          {{mixed, net.key_dim},
           {mixed, net.key_dim},
           {mixed, values},
           {&net.gate.weights, values}});
}

void Placer::StrengthAndTimeStep(std::string_view name,
                                 DeltaNetSpec& net) const {
  const int heads = net.value_heads / net.key_heads;
  Grouped(name, net.key_heads,
          {{&net.strength.weights, heads}, {&net.time_step.weights, heads}});
}

void Placer::Grouped(std::string_view name, int groups,
                     std::initializer_list<GroupedPart> parts) const {
  int group_rows = 0;
  for (const GroupedPart& part : parts) group_rows += part.rows;
  WeightRef all =
      Unplaced(groups * group_rows, parts.begin()->weights->shape.cols);
  Matrix(WeightOf(name), all);
  if (all.view && all.view->transposed) {
    status_->Update(absl::UnimplementedError(absl::StrCat(
        tensors_->files()[all.file], ": tensor ", FullName(WeightOf(name)),
        " lies column after column, which is not supported. Use a safetensors "
        "or GGUF copy of the model.")));
  }
  if (!status_->ok()) return;
  absl::flat_hash_map<WeightRef*, std::vector<int32_t>> rows;
  int first = 0;
  for (const GroupedPart& part : parts) {
    for (int i = 0; i < groups * part.rows; ++i) {
      rows[part.weights].push_back(i / part.rows * group_rows + first +
                                   i % part.rows);
    }
    first += part.rows;
  }
  for (auto& [weights, own] : rows) *weights = PickRows(all, std::move(own));
}

bool Placer::HasExperts(const ExpertNames& names) const {
  return Has(Numbered(absl::StrCat(names.up, names.weight), 0));
}

std::vector<WeightRef> Placer::Matrices(std::string_view name, int count,
                                        const MatrixShape& shape,
                                        bool transposed) const {
  std::vector<WeightRef> matrices(count, Unplaced(shape.rows, shape.cols));
  if (IsNumbered(name)) {
    for (int i = 0; i < count && status_->ok(); ++i) {
      Matrix(Numbered(name, i), matrices[i]);
    }
    return matrices;
  }
  absl::StatusOr<std::vector<WeightRef>> stack = tensors_->TakeStack(
      FullName(name), count, shape.rows, shape.cols, transposed);
  status_->Update(stack.status());
  return std::move(stack).value_or(std::move(matrices));
}

std::vector<WeightRef> Placer::Biases(std::string_view name, int count,
                                      int width) const {
  std::vector<WeightRef> biases(count, Unplaced(1, width));
  if (IsNumbered(name)) {
    for (int i = 0; i < count; ++i) Table(Numbered(name, i), biases[i]);
  } else {
    WeightRef all = Unplaced(count, width);
    Table(name, all);
    for (int i = 0; i < count; ++i) biases[i] = SliceRows(all, i, 1);
  }
  return biases;
}

std::string Placer::FullName(std::string_view name) const {
  return absl::StrCat(prefix_, name);
}

void Placer::Keep(const absl::StatusOr<WeightRef>& placed,
                  WeightRef& weights) const {
  status_->Update(placed.status());
  if (!placed.ok()) return;
  const WeightRef::Transform transform = weights.transform;
  weights = *placed;
  weights.transform = transform;
}

}  // namespace amoeba
