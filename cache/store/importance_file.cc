#include "cache/store/importance_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <numeric>
#include <string_view>
#include <system_error>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "base/output_file.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeader = "amoeba-inputs 2\n";
constexpr std::string_view kExpertsOnlyHeader = "amoeba-inputs 1\n";
// A column that the text did not use may matter to another text.
constexpr double kFloor = 0.02;

int64_t BytesOf(const ModelSpec& spec, bool with_attention = true) {
  int64_t columns = 0;
  for (const LayerSpec& layer : spec.layers) {
    for (const ExpertSpec& expert : layer.ffn.experts) {
      columns += expert.up.shape.cols + expert.down.shape.cols;
    }
    const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (with_attention && attention != nullptr)
      columns += attention->query.weights.shape.cols +
                 attention->output.weights.shape.cols;
  }
  return std::ssize(kHeader) + columns * int64_t{sizeof(float)};
}

}  // namespace

absl::Status ImportanceFile::Create(const fs::path& path,
                                    const ModelSpec& spec) {
  std::error_code ignored;
  fs::remove(path, ignored);
  ABSL_ASSIGN_OR_RETURN(const auto file, OutputFile::Open(path, BytesOf(spec)));
  return file->Write(0, std::as_bytes(std::span(kHeader)));
}

absl::StatusOr<std::unique_ptr<ImportanceFile>> ImportanceFile::Open(
    const fs::path& path, const ModelSpec& spec) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, path.string());
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  std::string header(kHeader.size(), '\0');
  const bool is_read = pread(descriptor, header.data(), header.size(), 0) >= 0;
  const int64_t bytes = BytesOf(spec, header == kHeader);
  if (!is_read || (header != kHeader && header != kExpertsOnlyHeader) ||
      lseek(descriptor, 0, SEEK_END) != bytes) {
    return absl::DataLossError(path.string() +
                               " is damaged, or of another model or version");
  }
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, path.string());
  return absl::WrapUnique(new ImportanceFile(
      {static_cast<std::byte*>(data), static_cast<size_t>(bytes)}, spec));
}

ImportanceFile::ImportanceFile(std::span<std::byte> mapping,
                               const ModelSpec& spec)
    : mapping_(mapping), attention_(spec.layers.size()) {
  auto* next = reinterpret_cast<float*>(&mapping[kHeader.size()]);
  const auto take = [&](const WeightRef& matrix) {
    next += matrix.shape.cols;
    return std::span(next - matrix.shape.cols, next);
  };
  for (const LayerSpec& layer : spec.layers) {
    std::vector<Expert>& experts = experts_.emplace_back();
    for (const ExpertSpec& expert : layer.ffn.experts) {
      experts.push_back({take(expert.up), take(expert.down)});
    }
  }
  if (std::ssize(mapping) < BytesOf(spec)) return;
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    if (const auto* it = std::get_if<AttentionSpec>(&spec.layers[i].mixer))
      attention_[i] = {take(it->query.weights), take(it->output.weights)};
  }
}

ImportanceFile::~ImportanceFile() { munmap(mapping_.data(), mapping_.size()); }

std::vector<float> ColumnWeights(std::span<const float> sums, int cols) {
  std::vector<float> weights(cols, 1);
  const double mean = std::accumulate(sums.begin(), sums.end(), 0.0) / cols;
  if (!std::isnormal(mean) ||
      std::ranges::any_of(sums, [](float sum) { return sum < 0; })) {
    return weights;
  }
  for (int i = 0; i < cols; ++i) {
    weights[i] = static_cast<float>(sums[i] / mean + kFloor);
  }
  return weights;
}

}  // namespace amoeba
