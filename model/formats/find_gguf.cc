#include "model/formats/find_gguf.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace amoeba {

namespace fs = std::filesystem;

absl::StatusOr<std::optional<fs::path>> FindGguf(const fs::path& path) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), path.string());
  if (!is_folder) return GgufPartPath(path, 0).value_or(path);

  std::set<std::string> models;
  for (fs::directory_iterator entry(path, error), end; entry != end;
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (name.string().starts_with('.')) continue;
    if (name.extension() == ".safetensors") return std::nullopt;
    if (IsGgufModelName(name.string())) {
      models.insert(GgufPartPath(name, 0).value_or(name).string());
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), path.string());
  if (std::ranges::any_of(models, IsGgufModel)) {
    std::erase_if(models, [](const auto& name) { return !IsGgufModel(name); });
  }
  if (models.empty()) return std::nullopt;
  if (models.size() == 1) return path / *models.begin();
  return absl::InvalidArgumentError(
      absl::StrCat(path.string(), " holds several GGUF models: ",
                   absl::StrJoin(models, ", "), ". Name one of them."));
}

bool IsGgufModel(std::string_view path) {
  // As in llama.cpp, a mark counts anywhere in the name, but only in lower
  // case: `X-MTP-Q8_0.gguf` is a whole model that keeps its prediction layer.
  constexpr std::string_view kMarks[] = {"mmproj",  "imatrix", "mtp-",
                                         "dflash-", "eagle3-", "dspark-"};
  const std::string name = fs::path(path).filename();
  return name.ends_with(".gguf") &&
         std::ranges::none_of(kMarks, [&](std::string_view mark) {
           return absl::StrContains(name, mark);
         });
}

bool IsGgufModelName(std::string_view name) {
  // An mmproj file holds the vision tower of the model beside it.
  return name.ends_with(".gguf") && !absl::StrContains(name, "mmproj");
}

std::optional<fs::path> GgufPartPath(const fs::path& path, int index) {
  constexpr std::string_view kPattern = "-#####-of-#####.gguf";
  constexpr int kDigits = 5;
  std::string name = path.string();
  if (name.size() < kPattern.size()) return std::nullopt;
  const size_t start = name.size() - kPattern.size();
  for (size_t i = 0; i < kPattern.size(); ++i) {
    const char c = name[start + i];
    if (kPattern[i] == '#' ? !absl::ascii_isdigit(c) : c != kPattern[i]) {
      return std::nullopt;
    }
  }
  return name.replace(start + 1, kDigits,
                      absl::StrCat(absl::Dec(index + 1, absl::kZeroPad5)));
}

}  // namespace amoeba
