#include "worker/check/trials.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <set>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "model/spec/dense_visitor.h"

namespace amoeba {
namespace {

using Values = std::vector<float>;

constexpr int kCols = 512;   // Two blocks of any type.
constexpr int kWidth = 256;  // Of an expert.
constexpr int kOutputs = 24;
// Enough for the kernels that take many.
constexpr int kManyRows = 9;
constexpr float kEpsilon = 1e-5f;

// So that a choice that is off by one stands out.
void AddChoice(int32_t id, Values& values) {
  for (int bit = 0; bit < 10; ++bit)
    values.push_back(static_cast<float>(id >> bit & 1));
}

Values Norms(Bench& bench) {
  const Tensor<float> x = bench.Random(4, kCols + 8);
  const float* weight = bench.Random(1, x.cols).data;
  bench.stream().RmsNorm(x.Rows(0, 2), weight, kEpsilon, x.Rows(0, 2));
  bench.stream().LayerNorm(x.Rows(2, 2), weight, weight, kEpsilon,
                           x.Rows(2, 2));
  return bench.Get(x);
}

Values RowOps(Bench& bench) {
  const Tensor<float> from = bench.Random(4, 40);
  const Tensor<float> x = bench.Zeros(2, 40);
  Stream& stream = bench.stream();
  stream.GatherRows(from, std::array{3, 1}, x);
  stream.CopyColumns(from.Rows(0, 2), 5, x, 20, 9);
  stream.Gate(GateKind::kSilu, from.Rows(2, 2), x);
  stream.Cap(2, x);
  stream.Fill(0.25f, x.As(1, 3));
  stream.AddScaled(from.Rows(0, 2), 0.5f, x);
  stream.Combine(from, std::array{2, 0, -1, 3}, from.As(2, 2), 0.5f, x);
  return bench.Get(x);
}

Values Embed(WeightType type, Bench& bench) {
  const Tensor<float> out = bench.Zeros(2, kCols);
  bench.stream().Embed(bench.RandomMatrix({type, kOutputs, kCols}),
                       std::array{kOutputs - 1, 2}, 2, out);
  return bench.Get(out);
}

Values MatMul(WeightType type, Bench& bench) {
  const Matrix weights = bench.RandomMatrix({type, kOutputs, kCols});
  const Tensor<float> x = bench.Random(kManyRows, kCols);
  const Tensor<float> normed = bench.Zeros(1, kCols);
  const Tensor<float> out = bench.Zeros(kManyRows + 1, kOutputs);
  const Projection one = {weights, out.Rows(kManyRows, 1), x.data};
  Stream& stream = bench.stream();
  stream.MatMul(x, std::array{Projection{weights, out.Rows(0, kManyRows)}});
  stream.MatMulAdd(x.Rows(1, 1), one, 2, out.Rows(0, 1));
  stream.NormMatMul(x.Rows(2, 1), {x.data, kEpsilon}, normed, {&one, 1});
  return bench.Get(out);
}

Values Route(const FfnSpec& ffn, Bench& bench) {
  const auto experts = static_cast<int>(ffn.experts.size());
  const Tensor<float> logits = bench.Random(1, experts);
  const float* bias = ffn.choice_bias ? bench.Random(1, experts).data : nullptr;
  const Tensor<int32_t> ids = bench.Zeros<int32_t>(1, ffn.experts_per_token);
  const Tensor<float> weights = bench.Zeros(1, ids.cols);
  bench.stream().Route(logits, {ffn.routing, bias, ids, weights});
  Values values = bench.Get(weights);
  for (const int32_t id : bench.Get(ids)) AddChoice(id, values);
  return values;
}

// Rounding may swap two choices here, which hardly changes their weights.
Values NormRoute(WeightType type, Bench& bench) {
  const Tensor<float> x = bench.Random(2, kCols);
  const Tensor<float> normed = bench.Zeros(2, kCols);
  const Projection router = {bench.RandomMatrix({type, kOutputs, kCols}),
                             bench.Zeros(2, kOutputs)};
  const ExpertChoice choice = {
      {}, nullptr, bench.Zeros<int32_t>(2, 4), bench.Zeros(2, 4)};
  bench.stream().NormRoute(x, {x.data, kEpsilon}, normed, router, choice);
  return bench.Get(choice.weights);
}

ExpertWeights RandomExpert(const ExpertSpec& like, Bench& bench) {
  return {like.has_gate()
              ? bench.RandomMatrix({like.gate.shape.type, kWidth, kCols})
              : Matrix{},
          bench.RandomMatrix({like.up.shape.type, kWidth, kCols}),
          bench.RandomMatrix({like.down.shape.type, kOutputs, kWidth})};
}

// Two parts from `RunExperts`, two from `RunChosenExperts`, and the sum of
// those.
Values Experts(const ExpertSpec& like, const Activation& activation,
               bool summed, Bench& bench) {
  const ExpertWeights weights = RandomExpert(like, bench);
  const Tensor<float> x = bench.Random(2, kCols);
  const Tensor<float> out = bench.Zeros(5, kOutputs);
  const std::array rows = {1, 0};
  const ExpertGroup group = {
      weights, rows, rows, {x.data, x.data + 1, x.data + 2}};
  bench.stream().RunExperts(activation, x, {&group, 1}, out);
  const ExpertBank bank = {weights, 0, bench.Put<int32_t>({-1, 0}, 2).data};
  std::optional<WeightedSum> sum;
  if (summed) sum = {x.As(1, 2), 2, out.Rows(4, 1)};
  bench.stream().RunChosenExperts(activation, x.Rows(0, 1), bank,
                                  bench.Put<int32_t>({1, 1}, 2), out.Rows(2, 2),
                                  sum);
  return bench.Get(out);
}

// Two rows, of which one sees so many keys that a GPU splits them.
Values Attention(KvPages kv, Bench& bench) {
  constexpr int kKeys = 258;
  constexpr int kHeads = 2;
  std::array<int32_t, CeilDiv(kKeys, kPageTokens)> pages;
  std::iota(pages.rbegin(), pages.rend(), 0);
  kv.page_stride = RoundUp(kv.head_bytes(), 256);
  kv.data = bench.Zeros<std::byte>(pages.size(), kv.page_stride).data;
  const Tensor<float> keys = bench.Random(kPageTokens, kv.head_dim);
  const Tensor<float> values = bench.Random(kPageTokens, kv.head_dim);
  const Tensor<float> queries = bench.Random(2, kHeads * kv.head_dim);
  const Tensor<float> out = bench.Zeros(2, kHeads * kv.value_dim());
  Stream& stream = bench.stream();
  stream.StoreKv(keys, values,
                 std::array{SequenceRows{0, kPageTokens, 0, pages}}, kv);
  const std::array batch = {SequenceRows{0, 1, kKeys - 1, pages},
                            SequenceRows{1, 1, 9, pages}};
  const RmsWeights norm = {values.data, kEpsilon};
  stream.TransformAndStore(
      {norm, norm, {kv.head_dim}, values.As(2, kv.head_dim / 2 * 2)}, queries,
      keys.Rows(0, 2), values.Rows(5, 2), batch, kv);
  stream.Attend({.score_scale = 1}, queries, batch, kv, out);
  return bench.Get(out);
}

// Chooses two of five blocks, whose scores lie far apart, and attends to them
// and to a window.
Values Entries(int head_dim, Bench& bench) {
  constexpr int kRows = 10;
  constexpr int kHeads = 2;
  const std::array table = {0};
  const std::array all = {SequenceRows{0, kRows, 0, table}};
  const std::array last = {SequenceRows{0, 1, kRows - 1, table}};
  const auto store = [&](Tensor<const float> x) {
    const EntryPages pages = {
        bench.Zeros<std::byte>(1, EntryPageBytes(x.cols)).data, 0, x.cols};
    bench.stream().StoreEntries(x, all, pages);
    return pages;
  };
  const EntryPages index =
      store(bench.Put<float>({1, 0, 7, 2, 3, 1, 0, 9, 4, 4}, 1));
  const EntryPages keys = store(bench.Random(kRows, head_dim));
  const Tensor<float> ones = bench.Put<float>({1, 1}, kHeads);
  const Tensor<int32_t> chosen = bench.Zeros<int32_t>(1, 2);
  const Tensor<float> out = bench.Zeros(1, kHeads * head_dim);
  bench.stream().ChooseEntries({.block = 2, .weights = ones}, ones, last, index,
                               chosen);
  bench.stream().AttendEntries(
      {0.1f,
       ones.data,
       1,
       head_dim,
       head_dim,
       {{keys, keys, 3}, {keys, keys, 0, chosen, 1, 2}}},
      bench.Random(1, out.cols), last, last, out);
  return bench.Get(out);
}

Values PoolAndStreams(Bench& bench) {
  const Tensor<float> streams = bench.Random(3, 4 * 8);
  const Tensor<float> logits = bench.Random(3, 24);
  const Tensor<float> pooled = bench.Zeros(3, 8);
  const StreamMix mix = {logits, logits.Row(1), logits.Row(2), kEpsilon, 3,
                         4,      streams};
  bench.stream().Pool(
      {streams.As(3, 16), logits.As(3, 16), logits.As(2, 16), pooled},
      std::array{SequenceRows{0, 3}},
      std::array{StateUpdate{nullptr, bench.Zeros(kPoolStateFloats, 16).data}});
  bench.stream().WriteStreams(mix, pooled);
  bench.stream().ReadStreams(mix, pooled);
  return bench.Get(pooled);
}

// `spec` has one head, and no pointers.
Values Recurrence(DeltaRuleParams spec, bool skips, Bench& bench) {
  constexpr int kRows = 3;
  constexpr int kTaps = 4;
  const Tensor<float> x =
      bench.Random(kRows, 2 * spec.key_dim + spec.value_dim);
  const Tensor<float> mixed = bench.Zeros(kRows, x.cols);
  const Tensor<float> out = bench.Zeros(kRows, spec.value_dim);
  const std::array batch = {SequenceRows{0, kRows, 1}};
  const auto states = [&](int rows, int cols) {
    return std::array{StateUpdate{bench.Random(rows, cols).data,
                                  bench.Zeros(rows, cols).data}};
  };
  const Tensor<float> weights = bench.Random(x.cols, kTaps);
  bench.stream().Convolve(x, weights, x.data, batch, states(kTaps, x.cols),
                          mixed);
  spec.decay_rates = bench.Put<float>({-0.5f}, 1).data;
  if (skips) spec.skips = x.data;
  bench.stream().DeltaRule(
      spec, mixed, x.As(kRows, spec.steps_by_key ? spec.key_dim : 1),
      weights.As(kRows, 1), batch, states(spec.key_dim, spec.value_dim), out);
  return bench.Get(out);
}

Values Sample(Bench& bench) {
  const std::array edits = {LogitEdit{7, 1, 1}};
  const std::array requests = {SampleRequest{.temperature = 0, .logprobs = 1},
                               SampleRequest{.edits = edits,
                                             .temperature = 1,
                                             .top_k = 40,
                                             .top_p = 0.9f,
                                             .uniform = 0.6,
                                             .logprobs = 1}};
  const auto results = bench.Zeros<SampleResult>(2, 1);
  bench.stream().Sample(bench.Random(2, Bench::kMaxCols), 4, requests, results);
  Values values;
  for (const SampleResult& result : bench.Get(results)) {
    values.push_back(result.logprob);
    AddChoice(result.token, values);
  }
  return values;
}

// The same ops, with other lists each time.
Values Replay(Bench& bench) {
  const Tensor<float> table = bench.Random(4, 40);
  const Tensor<float> row = bench.Zeros(1, 40);
  const Tensor<float> total = bench.Zeros(1, 40);
  Stream& stream = bench.stream();
  for (int32_t step = 0; step < table.rows; ++step) {
    stream.ExpectRepeats(true);
    stream.GatherRows(table, {&step, 1}, row);
    stream.AddScaled(row, 1, total);
    stream.RmsNorm(total, table.data, kEpsilon, total);
    stream.ExpectRepeats(false);
  }
  return bench.Get(total);
}

// Keeps the first of each name.
class TrialList {
 public:
  template <typename Run, typename... Args>
  void Add(std::string name, Run run, Args... args) {
    if (names_.insert(name).second)
      trials.push_back({std::move(name), std::bind_front(run, args...)});
  }

  void AddTyped(std::string_view op, Values (*run)(WeightType, Bench&),
                const WeightRef& weights) {
    Add(absl::StrCat(op, " of ", NameOf(weights)), run, weights.shape.type);
  }

  void AddExperts(const ExpertSpec& like, const Activation& activation,
                  bool summed) {
    const std::string gate =
        like.has_gate() ? absl::StrCat(NameOf(like.gate), ", ") : "";
    Add(absl::StrCat("RunExperts of ", gate, NameOf(like.up), " and ",
                     NameOf(like.down)),
        Experts, std::cref(like), activation, summed);
  }

  void AddAttention(int head_dim, int latent_dim, KvType type) {
    Add(absl::StrCat("StoreKv or Attend with heads of ", head_dim), Attention,
        KvPages{.kv_heads = 1,
                .head_dim = head_dim,
                .latent_dim = latent_dim,
                .type = type});
  }

  std::vector<Trial> trials;

 private:
  static std::string_view NameOf(const WeightRef& weights) {
    return FormatOf(weights.shape.type).name;
  }

  std::set<std::string> names_;
};

// Adds the trials of a mixer, but for its products.
struct MixerTrials {
  void operator()(const AttentionSpec& it) const {
    it.indexer ? AddEntries(it.head_dim)
               : list.AddAttention(it.head_dim, 0, kv_type);
  }
  void operator()(const LatentAttentionSpec& it) const {
    it.chosen_keys > 0
        ? AddEntries(it.key_dim())
        : list.AddAttention(it.key_dim(), it.latent.outputs(), kv_type);
  }
  void operator()(const CompressedAttentionSpec& it) const {
    AddEntries(it.head_dim());
    list.Add("Pool, ReadStreams or WriteStreams", PoolAndStreams);
  }
  void operator()(const DeltaNetSpec& it) const {
    AddRecurrence({1, 1, it.key_dim, it.value_dim}, false);
  }
  void operator()(const KimiDeltaSpec& it) const {
    AddRecurrence(
        {1, 1, it.head_dim, it.head_dim, false, nullptr, /*steps_by_key=*/true},
        false);
  }
  void operator()(const MambaSpec& it) const {
    AddRecurrence({1, 1, it.key_dim, it.value_dim}, true);
  }

  void AddEntries(int head_dim) const {
    list.Add("StoreEntries, ChooseEntries or AttendEntries", Entries, head_dim);
  }
  void AddRecurrence(const DeltaRuleParams& params, bool skips) const {
    list.Add("Convolve or DeltaRule", Recurrence, params, skips);
  }

  TrialList& list;
  KvType kv_type;
};

}  // namespace

std::vector<Trial> TrialsFor(const ModelSpec& spec) {
  TrialList list;
  list.Add("RmsNorm or LayerNorm", Norms);
  list.Add("GatherRows, CopyColumns, Gate, Cap, Fill, AddScaled or Combine",
           RowOps);
  list.Add("a replayed graph", Replay);
  list.Add("Sample", Sample);
  list.AddTyped("Embed", Embed, spec.embedding);
  list.AddTyped("MatMul", MatMul, spec.head ? *spec.head : spec.embedding);
  const MixerTrials mixers = {list, spec.kv_type};
  for (const LayerSpec& layer : spec.layers) {
    const auto add_product = [&](const WeightRef& weights) {
      list.AddTyped("MatMul", MatMul, weights);
    };
    ForEachMixerMatrix(layer, add_product);
    std::visit(mixers, layer.mixer);
    if (layer.cross_attention) mixers(*layer.cross_attention);
    const FfnSpec& ffn = layer.ffn;
    if (ffn.router) {
      list.Add("Route", Route, std::cref(ffn));
      list.AddTyped("NormRoute", NormRoute, ffn.router->weights);
    }
    for (const auto* linear :
         {&ffn.shared_gate, &ffn.latent_down, &ffn.latent_up}) {
      if (*linear) add_product((*linear)->weights);
    }
    if (ffn.shared) list.AddExperts(*ffn.shared, ffn.activation, true);
    for (const ExpertSpec& expert : ffn.experts)
      list.AddExperts(expert, ffn.activation, true);
  }
  return std::move(list.trials);
}

std::vector<Trial> QuantisedExpertTrialsFor(const ModelSpec& spec) {
  const auto is_quantised = [](const WeightRef& weights) {
    return weights.shape.rows == 0 || Int8BlockValues(weights.shape.type) > 0;
  };
  TrialList list;
  for (const LayerSpec& layer : spec.layers) {
    for (const ExpertSpec& it : layer.ffn.experts) {
      if (is_quantised(it.gate) && is_quantised(it.up) &&
          is_quantised(it.down)) {
        list.AddExperts(it, layer.ffn.activation, false);
      }
    }
  }
  return std::move(list.trials);
}

}  // namespace amoeba
