#ifndef AMOEBA_TESTS_FUZZ_SECTIONS_H_
#define AMOEBA_TESTS_FUZZ_SECTIONS_H_

#include <filesystem>
#include <map>
#include <string_view>

namespace amoeba::fuzz {

// One input as several named parts, each after a line "==> NAME <==". The input
// outlives it.
class Sections {
 public:
  explicit Sections(std::string_view input);

  // Empty if there is none.
  std::string_view operator[](std::string_view name) const;

  // Makes each part a file in a folder, which the next call empties. So that
  // mutations land in headers, files of weights are followed by as many zeros
  // as the part "zeros" says, and a safetensors header is given its length.
  std::filesystem::path WriteFolder() const;

 private:
  std::map<std::string_view, std::string_view> parts_;
};

}  // namespace amoeba::fuzz

#endif  // AMOEBA_TESTS_FUZZ_SECTIONS_H_
