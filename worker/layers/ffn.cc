#include "worker/layers/ffn.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/status/status_macros.h"
#include "kernels/narrow_rows.h"
#include "worker/layers/calibration.h"
#include "worker/layers/capacity.h"

namespace amoeba {
namespace {

// The int8 blocks that all these matrices of `experts` round their inputs in,
// or 0.
int CommonBlock(std::span<const ExpertSpec> experts,
                std::initializer_list<WeightRef ExpertSpec::*> matrices) {
  std::set<int> blocks;
  for (const ExpertSpec& expert : experts) {
    for (const auto matrix : matrices) {
      const MatrixShape& shape = (expert.*matrix).shape;
      if (shape.rows > 0) blocks.insert(Int8BlockValues(shape.type));
    }
  }
  return blocks.size() == 1 ? *blocks.begin() : 0;
}

Tensor<float> Slice(Tensor<float> buffer, Dispatch::Range range) {
  return buffer.Rows(range.first, range.count);
}

}  // namespace

Ffn::Ffn(const LayerOps& ops, ExpertCache& cache)
    : ops_(ops),
      buffers_(ops.buffers),
      cache_(cache),
      stream_(ops.stream),
      lookahead_(ops, cache),
      sliced_(ops, cache),
      all_rows_(ops.buffers.residual.rows) {
  std::iota(all_rows_.begin(), all_rows_.end(), 0);
  for (const LayerSpec& layer : ops.model.layers) {
    const std::vector<ExpertSpec>& experts = layer.ffn.experts;
    expert_rows_.emplace_back(experts.size());
    blocks_.push_back(
        {CommonBlock(experts, {&ExpertSpec::gate, &ExpertSpec::up}),
         CommonBlock(experts, {&ExpertSpec::down})});
  }
}

bool Ffn::Start(int decode_rows) {
  device_rows_ = routing_ != nullptr && decode_rows <= routing_->most_rows()
                     ? decode_rows
                     : 0;
  unheard_ = device_rows_ > 0 && routing_->complete();
  return device_rows_ > 0;
}

absl::Status Ffn::Finish(const StepContext& context) {
  if (!unheard_) return absl::OkStatus();
  return routing_->Review(device_rows_, [&](int layer,
                                            std::span<const int32_t> ids) {
    if (context.trace != nullptr) context.trace->Add(layer, ids);
    dispatch_.Plan(
        {ids.data(), device_rows_, static_cast<int>(ids.size()) / device_rows_},
        {&device_rows_, 1}, context.placement.owners[layer], context.rank);
    NoteDemands(layer);
    return static_cast<int>(demands_.size());
  });
}

absl::Status Ffn::Run(int rows, bool goes_on, const SequenceBatch& sequences,
                      std::span<const int32_t> rank_rows,
                      const StepContext& context) {
  if (spec().absent()) return absl::OkStatus();
  if (spec().experts.empty()) {
    if (rows > 0) ops_.NormResidual("FFN", spec().norm, rows);
    RunShared(rows);
  } else {
    lookahead_.Queue(goes_on ? rows : 0);
    ABSL_RETURN_IF_ERROR(device_rows_ > 0
                             ? RunOnDevice(rows, rank_rows, context)
                             : RunRouted(rows, sequences, rank_rows, context));
  }
  if (spec().shared && rows > 0) {
    stream_.AddScaled(buffers_.attended.As(rows, ops_.model.hidden),
                      ops_.model.residual_scale, ops_.sums.Rows(0, rows));
  }
  return absl::OkStatus();
}

void Ffn::RunShared(int rows) {
  if (!spec().shared || rows == 0) return;
  const ExpertSpec& expert = *spec().shared;
  const DenseWeights& weights = ops_.weights;
  const std::span<const int32_t> all = std::span(all_rows_).first(rows);
  Tensor<float> normed = buffers_.normed.Rows(0, rows);
  if (spec().shared_norm) {
    normed = buffers_.wide.As(rows, normed.cols);
    ops_.Norm(*spec().shared_norm, buffers_.residual.Rows(0, rows), normed);
  }
  const Tensor<float> out = buffers_.attended.As(rows, normed.cols);
  const ExpertGroup group = {
      {expert.has_gate() ? weights.matrix(expert.gate) : Matrix{},
       weights.matrix(expert.up), weights.matrix(expert.down)},
      all,
      all,
      weights.biases(expert)};
  const Activation activation =
      spec().shared_activation.value_or(spec().activation);
  if (is_sliced()) {
    sliced_.RunShared(activation, normed, group, out);
  } else {
    stream_.RunExperts(activation, normed, {&group, 1}, out);
  }
  if (spec().shared_post_norm) ops_.Norm(*spec().shared_post_norm, out, out);
  if (spec().shared_gate) {
    stream_.Gate(GateKind::kSigmoid,
                 ops_.Apply(*spec().shared_gate, normed, buffers_.narrow), out);
  }
}

absl::Status Ffn::RunRouted(int rows, const SequenceBatch& sequences,
                            std::span<const int32_t> rank_rows,
                            const StepContext& context) {
  const Tensor<int32_t> ids =
      buffers_.expert_ids.As(std::reduce(rank_rows.begin(), rank_rows.end()),
                             spec().experts_per_token);
  const Tensor<int32_t> own_ids =
      ids.Rows(std::reduce(rank_rows.begin(), rank_rows.begin() + context.rank),
               rank_rows[context.rank]);
  Route(rows, own_ids);
  if (spec().capacity && rows > 0) {
    ABSL_RETURN_IF_ERROR(SkipOverflow(sequences, own_ids));
  }
  ABSL_RETURN_IF_ERROR(ShareIds(ids, own_ids, rank_rows, context));
  // First, so that loads overlap the exchange.
  ABSL_RETURN_IF_ERROR(RequestExperts(rank_rows, context));
  if (is_sliced()) {
    RunShared(rows);
    ABSL_RETURN_IF_ERROR(sliced_.Run(demands_, dispatch_, inputs(),
                                     blocks_[ops_.layer].inner, parts(),
                                     context));
  } else {
    ABSL_RETURN_IF_ERROR(TradeRows(rows, context));
    ABSL_RETURN_IF_ERROR(RunExperts(context));
    ABSL_RETURN_IF_ERROR(TradeParts(context));
  }
  if (rows > 0) CombineParts(rows);
  return absl::OkStatus();
}

absl::Status Ffn::RunOnDevice(int rows, std::span<const int32_t> rank_rows,
                              const StepContext& context) {
  const Tensor<int32_t> ids = routing_->Choices(ops_.layer, rows);
  const auto run_resident = [&](const std::optional<WeightedSum>& sum) {
    stream_.RunChosenExperts(spec().activation, inputs().Rows(0, rows),
                             routing_->Bank(ops_.layer), ids, parts(), sum);
    RunShared(rows);
  };
  Route(rows, ids);
  if (unheard_) {
    AddRouted(rows, run_resident);
    return absl::OkStatus();
  }

  host_ids_.resize(ids.size());
  stream_.Download(ids.data, std::as_writable_bytes(std::span(host_ids_)));
  const std::shared_ptr<Event> routed = stream_.Record();
  run_resident(std::nullopt);
  stream_.ExpectRepeats(false);  // The misses are others each time.
  cache_.AwaitCopies();
  routed->Synchronize();
  // A lone rank's dispatch puts each part just where the device does.
  ABSL_RETURN_IF_ERROR(RequestExperts(rank_rows, context));
  ABSL_RETURN_IF_ERROR(RunExperts(context));
  stream_.ExpectRepeats(true);
  CombineParts(rows);
  return absl::OkStatus();
}

Tensor<float> Ffn::inputs() const {
  const bool own = spec().latent_down || spec().weighs_input;
  return own ? buffers_.expert_inputs.As(buffers_.normed.rows,
                                         spec().experts[0].up.shape.cols)
             : buffers_.normed;
}

Tensor<float> Ffn::parts() const {
  return buffers_.parts.As(buffers_.parts.rows,
                           spec().experts[0].down.shape.rows);
}

void Ffn::AddRouted(int rows, absl::FunctionRef<void(const WeightedSum&)> add) {
  const Tensor<float> weights =
      buffers_.expert_weights.As(rows, spec().experts_per_token);
  if (!spec().latent_up && !spec().routed_post_norm) {
    return add({weights, ops_.model.residual_scale, ops_.sums.Rows(0, rows)});
  }
  const Tensor<float> sums = buffers_.expert_sums.As(rows, inputs().cols);
  stream_.Fill(0, sums);
  add({weights, 1, sums});
  if (spec().latent_up) return ops_.AddToResidual(*spec().latent_up, sums);
  ops_.Norm(*spec().routed_post_norm, sums, sums);
  stream_.AddScaled(sums, ops_.model.residual_scale, ops_.sums.Rows(0, rows));
}

void Ffn::CombineParts(int rows) {
  AddRouted(rows, [&](const WeightedSum& sum) {
    const auto own = dispatch_.own_parts().first(sum.weights.size());
    if (is_sliced()) return sliced_.Combine(parts(), own, sum);
    stream_.Combine(parts(), own, sum.weights, sum.scale, sum.x);
  });
}

std::vector<std::vector<int32_t>> Ffn::TakeExpertRows() {
  std::vector<std::vector<int32_t>> taken = expert_rows_;
  for (std::vector<int32_t>& layer : expert_rows_) std::ranges::fill(layer, 0);
  return taken;
}

void Ffn::Route(int rows, Tensor<int32_t> ids) {
  const auto fill = [&](Tensor<int32_t> to, int32_t id) {
    host_ids_.assign(to.size(), id);
    stream_.Upload(std::as_bytes(std::span(host_ids_)), to.data);
  };
  if (rows < ids.rows) fill(ids.Rows(rows, ids.rows - rows), kNoExpert);
  if (rows == 0) return;

  if (spec().router) {
    ops_.Route(spec(), buffers_.normed.Rows(0, rows), ids.Rows(0, rows));
    ops_.ObserveStart("FFN", rows);
    const Tensor<float> normed = buffers_.normed.Rows(0, rows);
    if (spec().latent_down) ops_.Apply(*spec().latent_down, normed, inputs());
    if (spec().weighs_input) {
      const Tensor<float> weights = buffers_.expert_weights.As(rows, 1);
      stream_.CopyColumns(normed, 0, inputs().Rows(0, rows), 0, normed.cols);
      stream_.Gate(GateKind::kPlain, weights, inputs().Rows(0, rows));
      stream_.Fill(1, weights);
    }
  } else {
    ops_.NormResidual("FFN", spec().norm, rows);
    fill(ids.Rows(0, rows), 0);
    stream_.Fill(1, buffers_.expert_weights.As(rows, 1));
  }
}

absl::Status Ffn::SkipOverflow(const SequenceBatch& sequences,
                               Tensor<int32_t> ids) {
  const size_t experts = spec().experts.size();
  const size_t choices = ids.cols;
  std::vector<float> logits(ids.rows * experts);
  std::vector<float> shares(ids.size());
  host_ids_.resize(ids.size());
  stream_.Download(buffers_.router_logits.data,
                   std::as_writable_bytes(std::span(logits)));
  stream_.Download(buffers_.expert_weights.data,
                   std::as_writable_bytes(std::span(shares)));
  stream_.Download(ids.data, std::as_writable_bytes(std::span(host_ids_)));
  ABSL_RETURN_IF_ERROR(stream_.Synchronize());
  for (const SequenceRows& text : sequences) {
    const auto own = [&](auto& values, size_t width) {
      return std::span(values).subspan(text.first_row * width,
                                       text.rows * width);
    };
    ApplyCapacity(spec(), own(logits, experts), own(host_ids_, choices),
                  own(shares, choices));
  }
  stream_.Upload(std::as_bytes(std::span(shares)),
                 buffers_.expert_weights.data);
  stream_.Upload(std::as_bytes(std::span(host_ids_)), ids.data);
  return absl::OkStatus();
}

absl::Status Ffn::ShareIds(Tensor<int32_t> ids, Tensor<int32_t> own_ids,
                           std::span<const int32_t> rank_rows,
                           const StepContext& context) {
  int first_row = 0;
  for (int rank = 0; rank < std::ssize(rank_rows); ++rank) {
    if (rank != context.rank) {
      AddTransfer(rank, own_ids, sends_);
      AddTransfer(rank, ids.Rows(first_row, rank_rows[rank]), receives_);
    }
    first_row += rank_rows[rank];
  }
  ABSL_RETURN_IF_ERROR(Exchange(context));
  host_ids_.resize(ids.size());
  stream_.Download(ids.data, std::as_writable_bytes(std::span(host_ids_)));
  cache_.AwaitCopies();
  return stream_.Synchronize();
}

absl::Status Ffn::RequestExperts(std::span<const int32_t> rank_rows,
                                 const StepContext& context) {
  if (!std::ranges::all_of(host_ids_, [&](int32_t id) {
        return id >= kNoExpert && id < std::ssize(spec().experts);
      })) {
    return absl::DataLossError("another rank sent an expert id out of range");
  }
  const int layer = ops_.layer;
  const int chosen = spec().experts_per_token;
  if (context.trace != nullptr) context.trace->Add(layer, host_ids_);
  dispatch_.Plan(
      {host_ids_.data(), static_cast<int>(host_ids_.size()) / chosen, chosen},
      rank_rows, context.placement.owners[layer], context.rank);
  NoteDemands(layer);
  cache_.Request(layer, is_sliced() ? SlicedExperts::Batch(demands_, context)
                                    : std::span<const ExpertDemand>(demands_));
  lookahead_.Deliver();
  return absl::OkStatus();
}

void Ffn::NoteDemands(int layer) {
  demands_.clear();
  for (int expert = 0; expert < std::ssize(expert_rows_[layer]); ++expert) {
    const auto rows =
        static_cast<int32_t>(dispatch_.work(expert).inputs.size());
    if (rows > 0) demands_.push_back({expert, rows});
    expert_rows_[layer][expert] += rows;
  }
}

// Rows on their way lie where the parts that they lead to will.
absl::Status Ffn::TradeRows(int rows, const StepContext& context) {
  const int block = blocks_[ops_.layer].inputs;
  const int cols = inputs().cols;
  const auto on_wire = [&](Dispatch::Range range, int count) {
    return Slice(parts(), range)
        .As(count, block > 0 ? NarrowCols(cols, block) : cols);
  };
  for (int rank = 0; const Dispatch::Peer& peer : dispatch_.peers()) {
    const Tensor<float> outgoing =
        on_wire(peer.parts_in, static_cast<int>(peer.rows_out.size()));
    if (outgoing.rows > 0) {
      const Tensor<float> picked =
          block > 0 ? buffers_.attended.As(outgoing.rows, cols) : outgoing;
      stream_.GatherRows(inputs(), peer.rows_out, picked);
      if (block > 0) stream_.Narrow(picked, block, outgoing);
    }
    AddTransfer(rank, outgoing, sends_);
    AddTransfer(rank++,
                block > 0 ? on_wire(peer.parts_out, peer.rows_in.count)
                          : Slice(inputs(), peer.rows_in),
                receives_);
  }
  ABSL_RETURN_IF_ERROR(Exchange(context, [&] { RunShared(rows); }));
  for (const Dispatch::Peer& peer : dispatch_.peers()) {
    if (block == 0 || peer.rows_in.count == 0) continue;
    stream_.Widen(on_wire(peer.parts_out, peer.rows_in.count), block,
                  Slice(inputs(), peer.rows_in), 0);
  }
  return absl::OkStatus();
}

absl::Status Ffn::RunExperts(const StepContext& context) {
  const auto group_of = [&](int32_t expert) {
    const Dispatch::Work& work = dispatch_.work(expert);
    return ExpertGroup{{},
                       work.inputs,
                       work.parts,
                       ops_.weights.biases(spec().experts[expert])};
  };
  const auto run_wave = [&](std::span<const ReadyExpert> wave)
      -> absl::StatusOr<std::shared_ptr<Event>> {
    ABSL_RETURN_IF_ERROR(context.on_progress());
    groups_.clear();
    for (const auto& [expert, weights] : wave) {
      groups_.emplace_back(group_of(expert)).weights = weights;
    }
    stream_.RunExperts(spec().activation, inputs(), groups_, parts());
    for (size_t i = 0; context.importance != nullptr && i < wave.size(); ++i) {
      ABSL_RETURN_IF_ERROR(AddImportance(
          *context.backend, stream_, spec().activation, inputs(), groups_[i],
          context.importance->expert(ops_.layer, wave[i].expert)));
    }
    return stream_.Record();
  };
  if (split_ == nullptr) return cache_.Run(run_wave);
  return split_->Run(ops_.layer, inputs(), parts(), group_of, run_wave);
}

absl::Status Ffn::TradeParts(const StepContext& context) {
  for (int rank = 0; const Dispatch::Peer& peer : dispatch_.peers()) {
    AddTransfer(rank, Slice(parts(), peer.parts_out), sends_);
    AddTransfer(rank++, Slice(parts(), peer.parts_in), receives_);
  }
  return Exchange(context);
}

absl::Status Ffn::Exchange(const StepContext& context,
                           absl::FunctionRef<void()> meanwhile) {
  if (sends_.empty() && receives_.empty()) {
    meanwhile();
    return absl::OkStatus();
  }
  absl::Status status = context.communicator->Start(stream_, sends_, receives_);
  meanwhile();
  if (status.ok()) status = context.communicator->Finish(stream_);
  sends_.clear();
  receives_.clear();
  return status;
}

}  // namespace amoeba
