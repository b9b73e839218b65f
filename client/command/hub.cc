#include "client/command/hub.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iostream>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/json.h"
#include "client/command/child.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndex = "model.safetensors.index.json";

// These two lists are all that a model needs but its weights.
constexpr std::array kSettingsFiles = {
    "config.json",         "generation_config.json",
    "tokenizer.json",      "tokenizer_config.json",
    "added_tokens.json",   "special_tokens_map.json",
    "chat_template.jinja", "additional_chat_templates/*.jinja",
    "chat_template.json",  kIndex,
};
// Needed only where there is no tokenizer.json.
constexpr std::array kOlderVocabularyFiles = {"tokenizer.model", "spiece.model",
                                              "vocab.json", "merges.txt"};

bool MatchesAny(const std::string& file,
                std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) {
    return fnmatch(pattern, file.c_str(), 0) == 0;
  });
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// NAME or OWNER/NAME by the hub's rules, unless it ends like a model's file.
bool CouldBeHubName(std::string_view model) {
  const auto is_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  const auto is_part = [&](std::string_view part) {
    return !part.empty() && is_word(part.front()) && is_word(part.back()) &&
           std::ranges::all_of(part, [&](char c) {
             return is_word(c) || c == '-' || c == '.';
           });
  };
  const std::vector<std::string_view> parts = absl::StrSplit(model, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, is_part) &&
         !model.ends_with(".gguf") && !model.ends_with(".safetensors") &&
         !model.ends_with(".json");
}

// Where the hub's own libraries keep their cache.
fs::path CacheFolder() {
  const std::string home = GetEnv("HOME").value_or("");
  const std::string caches =
      GetEnv("XDG_CACHE_HOME").value_or(home + "/.cache");
  const std::string hf_home =
      GetEnv("HF_HOME").value_or(caches + "/huggingface");
  const std::string folder =
      GetEnv("HF_HUB_CACHE")
          .value_or(GetEnv("HUGGINGFACE_HUB_CACHE").value_or(hf_home + "/hub"));
  return folder.starts_with("~/") ? home + folder.substr(1) : folder;
}

// One model in the hub's cache. A file appears there only once it is whole.
class CachedModel {
 public:
  explicit CachedModel(std::string name)
      : name_(std::move(name)),
        folder_(CacheFolder() /
                ("models--" + absl::StrReplaceAll(name_, {{"/", "--"}}))) {}

  // Empty if nothing was ever downloaded.
  std::string Commit() const {
    return std::string(absl::StripAsciiWhitespace(
        ReadFile(folder_ / "refs/main", 256).value_or("")));
  }

  fs::path Snapshot() const { return folder_ / "snapshots" / Commit(); }

  absl::Status FetchSmallFiles(ModelFiles files) const {
    if (HasSmallFiles(files)) return absl::OkStatus();
    std::vector<std::string> names(kSettingsFiles.begin(),
                                   kSettingsFiles.end());
    names.insert(names.end(), kOlderVocabularyFiles.begin(),
                 kOlderVocabularyFiles.end());
    return Download(names);
  }

  absl::Status FetchWeights() const {
    ABSL_ASSIGN_OR_RETURN(const std::set<std::string> names, WeightFiles());
    std::vector<std::string> arguments;
    for (const std::string& name : names) {
      if (!Has(name)) arguments.push_back(name);
    }
    if (arguments.empty()) return absl::OkStatus();
    // The weights must be of the same commit as the configuration.
    arguments.push_back("--revision=" + Commit());
    return Download(arguments);
  }

 private:
  bool Has(std::string_view file) const { return Exists(Snapshot() / file); }

  // The files that the model has on the hub. Older `hf`s keep no such list.
  std::set<std::string> Listing() const {
    const absl::StatusOr<Json> tree =
        ReadJsonFile(folder_ / "trees" / (Commit() + ".json"));
    std::set<std::string> names;
    if (tree.ok() && tree->contains("files")) {
      for (const auto& file : tree->at("files").items()) {
        names.insert(file.key());
      }
    }
    return names;
  }

  bool HasSmallFiles(ModelFiles files) const {
    const std::set<std::string> listing = Listing();
    if (!listing.empty()) {
      return std::ranges::all_of(listing, [&](const std::string& file) {
        const bool needed =
            MatchesAny(file, kSettingsFiles) ||
            (!Has("tokenizer.json") && MatchesAny(file, kOlderVocabularyFiles));
        return !needed || Has(file);
      });
    }
    const bool has_vocabulary = Has("tokenizer.json") ||
                                Has("tokenizer.model") || Has("spiece.model") ||
                                (Has("vocab.json") && Has("merges.txt"));
    return has_vocabulary &&
           (files == ModelFiles::kTextOnly ||
            (Has("config.json") && (Has(kIndex) || Has("model.safetensors"))));
  }

  absl::StatusOr<std::set<std::string>> WeightFiles() const {
    if (!Has(kIndex)) {
      const std::set<std::string> listing = Listing();
      if (listing.empty() || listing.contains("model.safetensors")) {
        return std::set<std::string>{"model.safetensors"};
      }
      return absl::NotFoundError(absl::StrCat(
          name_,
          " has no safetensors weights. If it has GGUF files, fetch one "
          "with `hf download ",
          name_, " FILE` and give the path that it prints."));
    }
    const fs::path path = Snapshot() / kIndex;
    ABSL_ASSIGN_OR_RETURN(const Json index, ReadJsonFile(path));
    if (!index.contains("weight_map")) {
      return absl::InvalidArgumentError(path.string() + " has no weight_map");
    }
    std::set<std::string> names;
    for (const Json& file : index.at("weight_map")) {
      const std::string name = file.is_string() ? file.get<std::string>() : "";
      // The name becomes an argument of `hf`, and a path in the cache.
      if (!name.ends_with(".safetensors") || name.starts_with('-') ||
          name.find_first_of("/*?[") != std::string::npos) {
        return absl::InvalidArgumentError(
            absl::StrCat(path.string(), " names ", file.dump(),
                         ", which is not a safetensors file beside it"));
      }
      names.insert(name);
    }
    return names;
  }

  absl::Status Download(const std::vector<std::string>& arguments) const {
    Child::Options options = {
        .argv = {GetEnv("AMOEBA_HF").value_or("hf"), "download", name_}};
    options.argv.insert(options.argv.end(), arguments.begin(), arguments.end());
    options.argv.push_back("--cache-dir=" + folder_.parent_path().string());
    const absl::StatusOr<std::unique_ptr<Child>> started =
        Child::Start(options);
    if (!started.ok()) {
      return absl::FailedPreconditionError(absl::StrCat(
          name_,
          " is not a path here, and downloading it needs the `hf` "
          "command of huggingface_hub, on the PATH or named by AMOEBA_HF (",
          started.status().message(), ")"));
    }
    std::cerr << "Downloading " << name_ << '\n';
    Child& hf = **started;
    for (; !hf.ended(); hf.Poll()) {
      hf.TakeOutput();
      absl::SleepFor(absl::Milliseconds(10));
    }
    if (!hf.ExitedWith(0) || Commit().empty()) {
      return absl::UnavailableError(absl::StrCat(
          name_,
          " is not a path here, and could not be downloaded from the "
          "hub: hf ",
          hf.DescribeEnd()));
    }
    return absl::OkStatus();
  }

  std::string name_;
  fs::path folder_;
};

}  // namespace

absl::StatusOr<fs::path> ResolveModel(const std::string& model,
                                      ModelFiles files) {
  std::error_code error;
  if (fs::exists(fs::status(model, error))) return fs::path(model);
  const CachedModel cached(model);
  // With a folder `models` here, `models/typo` is surely a path.
  if (!CouldBeHubName(model) ||
      (Exists(fs::path(model).parent_path()) && cached.Commit().empty())) {
    return absl::NotFoundError(absl::StrCat(model, ": ", error.message()));
  }
  ABSL_RETURN_IF_ERROR(cached.FetchSmallFiles(files));
  if (files == ModelFiles::kWithWeights) {
    ABSL_RETURN_IF_ERROR(cached.FetchWeights());
  }
  return cached.Snapshot();
}

}  // namespace amoeba::client
