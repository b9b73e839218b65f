#include "tests/fuzz/sections.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "model/testing/fake_files.h"

namespace amoeba::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kMostZeros = 4 << 20;

bool IsFileName(std::string_view name) {
  return !name.empty() && name.size() < 64 && name.front() != '.' &&
         std::ranges::all_of(
             name,
             [](char letter) {
               return absl::ascii_isalnum(letter) ||
                      absl::StrContains("._-", letter);
             });
}

}  // namespace

Sections::Sections(std::string_view input) {
  for (const std::string_view part : absl::StrSplit(input, "\n==> ")) {
    parts_.insert(std::pair<std::string_view, std::string_view>(
        absl::StrSplit(part, absl::MaxSplits(" <==\n", 1))));
  }
}

std::string_view Sections::operator[](std::string_view name) const {
  const auto found = parts_.find(name);
  return found != parts_.end() ? found->second : "";
}

fs::path Sections::WriteFolder() const {
  static const fs::path folder = NewFolder();
  fs::remove_all(folder);
  fs::create_directory(folder);
  uint32_t zeros = 0;
  if (!absl::SimpleAtoi((*this)["zeros"], &zeros)) zeros = 0;
  for (const auto& [name, part] : parts_) {
    if (!IsFileName(name)) continue;
    const bool is_safetensors = name.ends_with(".safetensors");
    std::string bytes(part);
    if (is_safetensors && part.starts_with('{')) {
      bytes.insert(0, BytesOf<uint64_t>(part.size()));
    }
    WriteBytes(folder / name, bytes);
    if (is_safetensors || name.ends_with(".gguf")) {
      fs::resize_file(folder / name,
                      bytes.size() + std::min(zeros, kMostZeros));
    }
  }
  return folder;
}

}  // namespace amoeba::fuzz
