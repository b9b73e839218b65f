#include "model/testing/fake_files.h"

#include <cstdlib>
#include <fstream>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/round.h"
#include "glog/logging.h"
#include "model/checkpoint/load_spec.h"
#include "model/spec/dense_visitor.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr int kGgufAlignment = 32;

uint64_t SizeOf(const FakeTensor& tensor) {
  uint64_t bytes = 4;
  for (const uint64_t dim : tensor.dims) bytes *= dim;
  return bytes;
}

std::string WithLength(std::string_view text) {
  return absl::StrCat(BytesOf<uint64_t>(text.size()), text);
}

int64_t WriteWithHole(const fs::path& path, std::string_view header,
                      uint64_t data_bytes) {
  WriteBytes(path, header);
  fs::resize_file(path, header.size() + data_bytes);
  return std::ssize(header);
}

}  // namespace

std::string GgufInt(uint32_t value) { return BytesOf(4) + BytesOf(value); }
std::string GgufFloat(float value) { return BytesOf(6) + BytesOf(value); }
std::string GgufString(std::string_view value) {
  return BytesOf(8) + WithLength(value);
}

std::string GgufStrings(const std::vector<std::string>& values) {
  std::string bytes = BytesOf(9) + BytesOf(8) + BytesOf(values.size());
  for (const std::string& value : values) bytes += WithLength(value);
  return bytes;
}

int64_t WriteGguf(const fs::path& path, const FakeMetadata& metadata,
                  const FakeTensors& tensors) {
  std::string header =
      "GGUF" + BytesOf(3) + BytesOf(tensors.size()) + BytesOf(metadata.size());
  for (const auto& [key, value] : metadata) header += WithLength(key) + value;
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    header += WithLength(name) + BytesOf<uint32_t>(tensor.dims.size());
    for (size_t i = tensor.dims.size(); i-- > 0;) {
      header += BytesOf(tensor.dims[i]);
    }
    header += BytesOf(tensor.gguf_type) + BytesOf(offset);
    offset += RoundUp(SizeOf(tensor), kGgufAlignment);
  }
  header.resize(RoundUp(header.size(), kGgufAlignment));
  return WriteWithHole(path, header, offset);
}

int64_t WriteSafetensors(const fs::path& path, const FakeTensors& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    absl::StrAppend(&header, ",\"", name, R"(":{"dtype":")", tensor.dtype,
                    R"(","shape":[)", absl::StrJoin(tensor.dims, ","),
                    R"(],"data_offsets":[)", offset, ",",
                    offset + SizeOf(tensor), "]}");
    offset += SizeOf(tensor);
  }
  return WriteWithHole(path, WithLength(header + "}"), offset);
}

fs::path NewFolder() {
  const char* root = std::getenv("TEST_TMPDIR");
  std::string path =
      (root != nullptr ? root : fs::temp_directory_path()) / "modelXXXXXX";
  PCHECK(mkdtemp(path.data()) != nullptr) << path;
  return path;
}

void WriteBytes(const fs::path& path, std::string_view bytes) {
  fs::remove(path);
  CHECK(std::ofstream(path, std::ios::binary) << bytes) << path;
}

void Overwrite(const fs::path& path, int64_t offset, std::string_view bytes) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  CHECK(file.seekp(offset) << bytes) << path;
}

std::vector<WeightRef> AllWeights(const ModelSpec& spec) {
  std::vector<WeightRef> all;
  const auto add = [&](const WeightRef& weights) { all.push_back(weights); };
  ForEachDenseWeight(spec, add, add);
  for (const LayerSpec& layer : spec.layers) {
    for (const ExpertSpec& expert : layer.ffn.experts) {
      all.insert(all.end(), {expert.gate, expert.up, expert.down});
    }
  }
  return all;
}

std::string LoadError(const fs::path& path) {
  const absl::StatusOr<ModelSpec> spec = LoadSpec(path);
  return spec.ok() ? "loaded" : std::string(spec.status().message());
}

double ShareOfDamageRefused(const fs::path& model, const fs::path& file,
                            int64_t header_bytes) {
  constexpr int kTrials = 2000;
  const std::string intact = ReadFile(file, 1 << 20).value();
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = intact;
    const size_t at = random() % header_bytes;
    switch (trial % 4) {
      case 0:
        bytes[at] = static_cast<char>(bytes[at] ^ (1 << random() % 8));
        break;
      case 1:  // Keeps JSON valid more often than the others do.
        bytes[at] = static_cast<char>('0' + random() % 10);
        break;
      case 2:
        bytes.replace(at, 8, BytesOf(~uint64_t{0} >> random() % 64));
        break;
      default:
        bytes.resize(random() % bytes.size());
    }
    WriteBytes(file, bytes);
    const absl::StatusOr<ModelSpec> spec = LoadSpec(model);
    if (!spec.ok()) {
      CHECK(spec.status().message().find(model.string()) != std::string::npos)
          << "trial " << trial << " names no file: " << spec.status();
      ++refused;
      continue;
    }
    for (const WeightRef& weights : AllWeights(*spec)) {
      const auto size =
          static_cast<int64_t>(fs::file_size(spec->files.at(weights.file)));
      CHECK(weights.offset > 0 && weights.shape.file_bytes() > 0 &&
            weights.offset <= size - weights.shape.file_bytes())
          << "trial " << trial;
    }
  }
  return static_cast<double>(refused) / kTrials;
}

}  // namespace amoeba
