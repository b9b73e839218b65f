#include "client/command/hub/hub_files.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/json.h"
#include "model/formats/find_gguf.h"

namespace amoeba::client {
namespace {

// Neither an option, a pattern nor a way out of the snapshot.
bool IsPlainName(std::string_view name) {
  return !name.starts_with('-') && !name.starts_with('/') &&
         !absl::StrContains(name, "../") &&
         name.find_first_of("*?[") == std::string_view::npos;
}

// An underscore may come before a tag but not after it, so that Q4_K is not
// taken for Q4_K_M.
bool HasTag(std::string_view file, std::string_view tag) {
  const std::string text = absl::StrCat("/", absl::AsciiStrToLower(file), ".");
  const std::string word = absl::AsciiStrToLower(tag);
  for (const char* before : {"/", "-", ".", "_"}) {
    for (const char* after : {"/", "-", "."}) {
      if (absl::StrContains(text, before + word + after)) return true;
    }
  }
  return tag.empty();
}

using Models = std::map<std::string, std::set<std::string>>;  // By first part.

// Keeps the models whose names are `preferred`, if there are any.
template <typename Predicate>
void Prefer(Models& models, const Predicate& preferred) {
  if (std::ranges::none_of(std::views::keys(models), preferred)) return;
  std::erase_if(models,
                [&](const auto& model) { return !preferred(model.first); });
}

}  // namespace

absl::StatusOr<std::set<std::string>> ShardsIn(
    const std::filesystem::path& index, std::string_view extension) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ReadJsonFile(index));
  if (!json.contains("weight_map")) {
    return absl::InvalidArgumentError(index.string() + " has no weight_map");
  }
  std::set<std::string> names;
  for (const Json& file : json.at("weight_map")) {
    const std::string name = file.is_string() ? file.get<std::string>() : "";
    if (!name.ends_with(extension) || !IsPlainName(name) ||
        absl::StrContains(name, '/')) {
      return absl::InvalidArgumentError(
          absl::StrCat(index.string(), " names ", file.dump(),
                       ", which is not a ", extension, " file beside it"));
    }
    names.insert(name);
  }
  return names;
}

absl::StatusOr<std::set<std::string>> ChooseGguf(
    std::string_view repository, const std::set<std::string>& listing,
    std::string_view tag) {
  Models models;
  for (const std::string& file : listing) {
    if (IsGgufModelName(file) && IsPlainName(file)) {
      models[GgufPartPath(file, 0).value_or(file)].insert(file);
    }
  }
  if (models.empty()) {
    return absl::NotFoundError(absl::StrCat(
        repository, tag.empty() ? " has no safetensors, PyTorch or GGUF weights"
                                : " has no GGUF files"));
  }
  auto chosen = models;
  std::erase_if(chosen, [&](const auto& it) { return !HasTag(it.first, tag); });
  Prefer(chosen, [&](const std::filesystem::path& file) {
    return absl::EqualsIgnoreCase(file.string(), tag) ||
           absl::EqualsIgnoreCase(file.stem().string(), tag) ||
           absl::EqualsIgnoreCase(file.filename().string(), tag);
  });
  Prefer(chosen, IsGgufModel);
  Prefer(models, IsGgufModel);
  if (chosen.size() == 1) return chosen.begin()->second;
  const std::string names =
      absl::StrJoin(chosen.empty() ? models : chosen, ", ",
                    [](std::string* out, const auto& model) {
                      out->append(absl::Utf8SafeCHexEscape(model.first));
                    });
  return absl::InvalidArgumentError(absl::StrCat(
      repository,
      chosen.empty() ? " has no GGUF model" : " has several GGUF models",
      tag.empty() ? "" : " tagged ", tag, ". Write ", repository,
      ":TAG with enough of one of these names: ", names));
}

bool IsWholeGguf(const std::set<std::string>& parts) {
  const std::string& first = *parts.begin();
  return !GgufPartPath(first, 0) ||
         first.ends_with(absl::StrFormat("-of-%05d.gguf", parts.size()));
}

}  // namespace amoeba::client
