// Builds checkpoint files for tests of the readers. Their weights are holes, so
// a model of any size takes no room.
#ifndef AMOEBA_MODEL_TESTING_FAKE_FILES_H_
#define AMOEBA_MODEL_TESTING_FAKE_FILES_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/spec/model_spec.h"

namespace amoeba {

struct FakeTensor {
  std::vector<uint64_t> dims;  // Outermost first.
  // Whatever the type, each value is given four bytes.
  uint32_t gguf_type = 0;
  std::string dtype = "F32";
};
using FakeTensors = std::map<std::string, FakeTensor>;

// GGUF values as they are stored: the type's number, then the bytes.
using FakeMetadata = std::map<std::string, std::string>;
template <typename T>
std::string BytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}
std::string GgufInt(uint32_t value);
std::string GgufFloat(float value);
std::string GgufString(std::string_view value);
std::string GgufStrings(const std::vector<std::string>& values);

// Each returns the offset at which the data starts.
int64_t WriteGguf(const std::filesystem::path& path,
                  const FakeMetadata& metadata, const FakeTensors& tensors);
int64_t WriteSafetensors(const std::filesystem::path& path,
                         const FakeTensors& tensors);

// A new, empty folder under the test's temporary one.
std::filesystem::path NewFolder();
void WriteBytes(const std::filesystem::path& path, std::string_view bytes);
void Overwrite(const std::filesystem::path& path, int64_t offset,
               std::string_view bytes);

std::vector<WeightRef> AllWeights(const ModelSpec& spec);

// The message with which `LoadSpec` refuses `path`, or "loaded".
std::string LoadError(const std::filesystem::path& path);

// Damages the first `header_bytes` of `file` in many seeded ways and loads
// `model` after each. CHECKs that whatever loads lies within its files, and
// returns the share that was refused.
double ShareOfDamageRefused(const std::filesystem::path& model,
                            const std::filesystem::path& file,
                            int64_t header_bytes);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_TESTING_FAKE_FILES_H_
