#include "cache/testing/fake_checkpoint.h"

#include <glog/logging.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

namespace amoeba {

FakeCheckpoint::FakeCheckpoint(int layers, int experts,
                               const MatrixShape& shape) {
  int64_t end = 0;
  const auto place = [&] {
    const WeightRef weights = {.offset = end + 13, .shape = shape};
    end = weights.offset + shape.file_bytes();
    return weights;
  };
  spec_.layers.resize(layers);
  for (LayerSpec& layer : spec_.layers) {
    for (int i = 0; i < experts; ++i) {
      layer.ffn.experts.push_back({place(), place(), place()});
    }
  }
  std::mt19937 random(1);
  contents_.resize(end);
  for (char& byte : contents_) byte = static_cast<char>(random());

  std::string path = std::filesystem::temp_directory_path() / "weights-XXXXXX";
  const int file = mkstemp(path.data());
  PCHECK(write(file, contents_.data(), end) == end) << path;
  close(file);
  spec_.files = {path};
}

FakeCheckpoint::~FakeCheckpoint() { unlink(path().c_str()); }

bool FakeCheckpoint::Matches(const WeightRef& weights,
                             const std::byte* data) const {
  return std::memcmp(data, &contents_[weights.offset],
                     weights.shape.file_bytes()) == 0;
}

}  // namespace amoeba
