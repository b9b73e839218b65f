#include "client/command/hub.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <memory>
#include <set>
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
#include "client/command/hub_files.h"
#include "client/command/programs.h"
#include "model/formats/small_files.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndex = "model.safetensors.index.json";

// The file that holds a model's weights or lists its shards, in the order that
// the loader prefers.
struct WeightsFile {
  const char* name;
  std::string_view shard_extension;  // If it is an index.
};
constexpr WeightsFile kWeightsFiles[] = {
    {"model.safetensors"},
    {kIndex, ".safetensors"},
    {"pytorch_model.bin"},
    {"pytorch_model.bin.index.json", ".bin"}};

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

  absl::StatusOr<fs::path> FetchFolder(ModelFiles files) const {
    if (files == ModelFiles::kConfigOnly) return FetchConfig();
    if (!HasSmallFiles(files)) {
      std::vector<std::string> names(kSettingsFiles.begin(),
                                     kSettingsFiles.end());
      names.emplace_back(kIndex);
      names.insert(names.end(), kOlderVocabularyFiles.begin(),
                   kOlderVocabularyFiles.end());
      ABSL_RETURN_IF_ERROR(Download(names));
    }
    const WeightsFile* weights = FindWeights();
    if (files == ModelFiles::kTextOnly && (weights || HasVocabulary())) {
      return Snapshot();
    }
    if (weights == nullptr) return FetchGguf("", files);
    ABSL_RETURN_IF_ERROR(FetchMissing({weights->name}));
    if (!weights->shard_extension.empty()) {
      ABSL_ASSIGN_OR_RETURN(
          const std::set<std::string> shards,
          ShardsIn(Snapshot() / weights->name, weights->shard_extension));
      ABSL_RETURN_IF_ERROR(FetchMissing(shards));
    }
    return Snapshot();
  }

  absl::StatusOr<fs::path> FetchGguf(std::string_view tag,
                                     ModelFiles files) const {
    // A pattern makes `hf` list the repository, whether or not it matches.
    if (Listing().empty()) {
      ABSL_RETURN_IF_ERROR(Download({"--include=config.json"}));
    }
    const std::set<std::string> listing = Listing();
    if (listing.empty()) {
      return absl::FailedPreconditionError(
          absl::StrCat("this `hf` does not list the files of ", name_,
                       ". Update huggingface_hub, or run `hf download ", name_,
                       " FILE` and give the path that it prints."));
    }
    ABSL_ASSIGN_OR_RETURN(std::set<std::string> parts,
                          ChooseGguf(name_, listing, tag));
    const std::string first = *parts.begin();
    if (files == ModelFiles::kConfigOnly &&
        !std::ranges::all_of(parts, [&](auto& part) { return Has(part); })) {
      return absl::FailedPreconditionError(absl::StrCat(
          name_,
          " keeps its settings within its GGUF weights, which are not here. "
          "Name the model that it was made from, with --weight-type."));
    }
    if (files == ModelFiles::kTextOnly) parts = {first};
    ABSL_RETURN_IF_ERROR(FetchMissing(parts));
    return Snapshot() / first;
  }

 private:
  absl::StatusOr<fs::path> FetchConfig() const {
    const std::set<std::string> listing = Listing();
    if (!Has("config.json") &&
        (listing.empty() || listing.contains("config.json"))) {
      ABSL_RETURN_IF_ERROR(Download({"--include=config.json"}));
    }
    if (Has("config.json")) return Snapshot();
    return FetchGguf("", ModelFiles::kConfigOnly);
  }

  fs::path Snapshot() const { return folder_ / "snapshots" / Commit(); }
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
            file == kIndex || MatchesAny(file, kSettingsFiles) ||
            (!Has("tokenizer.json") && MatchesAny(file, kOlderVocabularyFiles));
        return !needed || Has(file);
      });
    }
    return HasVocabulary() &&
           (files == ModelFiles::kTextOnly ||
            (Has("config.json") && Has(FindWeights()->name)));
  }

  bool HasVocabulary() const {
    return Has("tokenizer.json") || Has("tokenizer.model") ||
           Has("spiece.model") || (Has("vocab.json") && Has("merges.txt"));
  }

  // Null only if the listing shows that there is none.
  const WeightsFile* FindWeights() const {
    const std::set<std::string> listing = Listing();
    for (const WeightsFile& file : kWeightsFiles) {
      if (listing.contains(file.name) || Has(file.name)) return &file;
    }
    return listing.empty() ? kWeightsFiles : nullptr;
  }

  absl::Status FetchMissing(const std::set<std::string>& names) const {
    std::vector<std::string> arguments;
    for (const std::string& name : names) {
      if (!Has(name)) arguments.push_back(name);
    }
    if (arguments.empty()) return absl::OkStatus();
    // The weights must be of the same commit as the configuration.
    arguments.push_back("--revision=" + Commit());
    return Download(arguments);
  }

  absl::Status Download(const std::vector<std::string>& arguments) const {
    Child::Options options = {.argv = {FindDownloader(), "download", name_}};
    options.argv.insert(options.argv.end(), arguments.begin(), arguments.end());
    options.argv.push_back("--cache-dir=" + folder_.parent_path().string());
    const absl::StatusOr<std::unique_ptr<Child>> started =
        Child::Start(options);
    if (!started.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat(name_,
                       " is not a path here, and downloading it needs the `hf` "
                       "command (",
                       started.status().message(),
                       "). Install it with `pip install huggingface_hub`, or "
                       "name it with AMOEBA_HF."));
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
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(model, absl::MaxSplits(':', 1));
  const auto& [name, tag] = parts;
  const CachedModel cached(name);
  // With a folder `models` here, `models/typo` is surely a path.
  if (!CouldBeHubName(name) ||
      (Exists(fs::path(name).parent_path()) && cached.Commit().empty())) {
    return absl::NotFoundError(absl::StrCat(model, ": ", error.message()));
  }
  return tag.empty() ? cached.FetchFolder(files) : cached.FetchGguf(tag, files);
}

}  // namespace amoeba::client
