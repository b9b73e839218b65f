#include "kernels/cuda/entry_runner.h"

#include <algorithm>
#include <array>

namespace amoeba::cuda {
namespace {

// Together, these stay within what can be staged for a launch. A run of rows
// is closed once it has half of the pages.
constexpr int kMaxRows = 2048;
constexpr size_t kMaxPages = 3 << 15;
// Grids grow by this many entries at a time, so that a graph lasts longer.
constexpr int kEntryStep = 4096;

absl::Status TooLong() {
  return absl::UnimplementedError(
      "a sequence is too long for the CUDA back end's sparse attention. Lower "
      "--max-seq-length, or use --device cpu.");
}

}  // namespace

std::vector<AnyKernel> EntryRunner::Kernels() {
  return {StoreEntriesKernel(), ScoreEntriesKernel(), SelectEntriesKernel(),
          AttendEntriesKernel()};
}

absl::Status EntryRunner::InRuns(
    std::span<const Reach> sources, int most_rows,
    absl::FunctionRef<void(const EntryRows& rows, int count)> launch) {
  most_rows = std::min(most_rows, kMaxRows);
  int first_row = 0;
  const auto flush = [&] {
    const auto count = static_cast<int>(rows_.size());
    if (count > 0)
      launch({first_row, launcher_.Stage<EntryRow>(rows_),
              launcher_.Stage<int32_t>(pages_)},
             count);
    first_row += count;
    rows_.clear();
    pages_.clear();
  };
  rows_.clear();
  pages_.clear();
  for (size_t i = 0; i < sources[0].batch.size(); ++i) {
    const SequenceRows& sequence = sources[0].batch[i];
    const int end = sequence.first_position + sequence.rows;
    for (EntryRow row = {sequence.first_position}; row.position < end;) {
      const int run_end = std::min(
          end, row.position + most_rows - static_cast<int>(rows_.size()));
      for (size_t s = 0; s < sources.size(); ++s) {
        const int reach = sources[s].positions;
        const int first_page =
            reach > 0 ? std::max(row.position + 1 - reach, 0) / kPageTokens : 0;
        const std::span<const int32_t> table =
            sources[s].batch[i].pages.first(CeilDiv(run_end, kPageTokens));
        row.tables[s] = static_cast<int32_t>(pages_.size()) - first_page;
        pages_.insert(pages_.end(), table.begin() + first_page, table.end());
      }
      if (pages_.size() > kMaxPages) return TooLong();
      for (; row.position < run_end; ++row.position) rows_.push_back(row);
      if (std::ssize(rows_) == most_rows || pages_.size() >= kMaxPages / 2)
        flush();
    }
  }
  flush();
  return absl::OkStatus();
}

absl::Status EntryRunner::Store(Tensor<const float> x,
                                const SequenceBatch& batch,
                                const EntryPages& pages) {
  return InRuns(std::array{Reach{batch, 1}}, kMaxRows,
                [&](const EntryRows& rows, int count) {
                  launcher_.Launch(StoreEntriesKernel(),
                                   {count, CeilDiv(x.cols, kEntryThreads)},
                                   {rows, x, pages});
                });
}

absl::Status EntryRunner::Choose(const IndexParams& params,
                                 Tensor<const float> queries,
                                 const SequenceBatch& batch,
                                 const EntryPages& pages,
                                 Tensor<int32_t> chosen) {
  const int choices = params.Choices(queries.cols / pages.width);
  int entries = 1;
  for (const SequenceRows& sequence : batch) {
    entries = std::max(
        entries, pages.Visible(sequence.first_position + sequence.rows - 1));
  }
  entries = RoundUp(entries, entries > kEntryStep ? kEntryStep : kEntryThreads);
  const auto lists = static_cast<int>(std::min<size_t>(
      scratch_.size() / sizeof(float) / entries, kMaxGridHeight));
  if (lists < choices) return TooLong();
  return InRuns(
      std::array{Reach{batch}}, lists / choices,
      [&](const EntryRows& rows, int count) {
        const ChooseEntriesArgs args = {
            rows,
            params,
            queries,
            pages,
            choices,
            chosen.WithCols(chosen.cols / choices),
            {reinterpret_cast<float*>(scratch_.data()), count * choices,
             entries}};
        launcher_.Launch(ScoreEntriesKernel(),
                         {entries / kEntryThreads, args.scores.rows}, args);
        launcher_.Launch(SelectEntriesKernel(), {args.scores.rows}, args);
      });
}

absl::Status EntryRunner::Attend(const EntryAttention& params,
                                 Tensor<const float> queries,
                                 const SequenceBatch& first,
                                 const SequenceBatch& second,
                                 Tensor<float> out) {
  const auto reach = [](const EntrySource& source) {
    return source.window * source.keys.rate;
  };
  const std::array sources = {Reach{first, reach(params.sources[0])},
                              Reach{second, reach(params.sources[1])}};
  return InRuns(std::span(sources).first(params.source_count()), kMaxRows,
                [&](const EntryRows& rows, int count) {
                  launcher_.Launch(AttendEntriesKernel(),
                                   {count, queries.cols / params.head_dim},
                                   {rows, params, queries, out});
                });
}

}  // namespace amoeba::cuda
