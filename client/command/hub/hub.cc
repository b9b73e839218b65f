#include "client/command/hub/hub.h"

#include <algorithm>
#include <filesystem>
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
#include "absl/strings/str_split.h"
#include "client/command/hub/gguf_headers.h"
#include "client/command/hub/hub_files.h"
#include "client/command/hub/hub_snapshot.h"
#include "model/formats/find_gguf.h"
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

// A part of a name between slashes, by the hub's rules.
bool IsNamePart(std::string_view part) {
  const auto is_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  return !part.empty() && is_word(part.front()) && is_word(part.back()) &&
         std::ranges::all_of(
             part, [&](char c) { return is_word(c) || c == '-' || c == '.'; });
}

// NAME or OWNER/NAME, unless it ends like a model's file.
bool CouldBeHubName(std::string_view model) {
  const std::vector<std::string_view> parts = absl::StrSplit(model, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, IsNamePart) &&
         !model.ends_with(".gguf") && !model.ends_with(".safetensors") &&
         !model.ends_with(".json");
}

// Such as "main", "refs/pr/7" or a commit.
bool CouldBeRevision(std::string_view revision) {
  const std::vector<std::string_view> parts = absl::StrSplit(revision, '/');
  return std::ranges::all_of(parts, IsNamePart);
}

// Fetches what the cache lacks of one model.
class Fetcher {
 public:
  explicit Fetcher(HubSnapshot& cache) : cache_(cache) {}

  absl::StatusOr<fs::path> FetchFolder(ModelFiles files) const {
    if (files == ModelFiles::kConfigOnly) return FetchConfig();
    if (IsUnlistedGguf()) return FetchGguf("", files);
    if (!HasSmallFiles(files)) {
      std::vector<std::string> names(kSettingsFiles.begin(),
                                     kSettingsFiles.end());
      names.emplace_back(kIndex);
      names.insert(names.end(), kOlderVocabularyFiles.begin(),
                   kOlderVocabularyFiles.end());
      ABSL_RETURN_IF_ERROR(cache_.Download(names));
    }
    const WeightsFile* weights = FindWeights();
    if (files == ModelFiles::kTextOnly && (weights || HasVocabulary())) {
      return cache_.Folder();
    }
    if (weights == nullptr) return FetchGguf("", files);
    ABSL_RETURN_IF_ERROR(FetchMissing({weights->name}));
    if (!weights->shard_extension.empty()) {
      ABSL_ASSIGN_OR_RETURN(
          const std::set<std::string> shards,
          ShardsIn(cache_.Folder() / weights->name, weights->shard_extension));
      ABSL_RETURN_IF_ERROR(FetchMissing(shards));
    }
    return cache_.Folder();
  }

  absl::StatusOr<fs::path> FetchGguf(std::string_view tag,
                                     ModelFiles files) const {
    if (cache_.Listing().empty()) {
      const absl::StatusOr<std::set<std::string>> here =
          ChooseGguf(cache_.name(), cache_.Files(), tag);
      if (here.ok() && IsWholeGguf(*here))
        return cache_.Folder() / *here->begin();
      if (!here.ok() && tag.empty() && IsUnlistedGguf()) return here.status();
    }
    // A pattern makes `hf` list the repository, whether or not it matches.
    if (cache_.Listing().empty()) {
      ABSL_RETURN_IF_ERROR(cache_.Download({"--include=config.json"}));
    }
    const std::set<std::string> listing = cache_.Listing();
    if (listing.empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "this `hf` does not list the files of ", cache_.name(),
          ". Update huggingface_hub, or run `hf download ", cache_.name(),
          " FILE` and give the path that it prints."));
    }
    ABSL_ASSIGN_OR_RETURN(std::set<std::string> parts,
                          ChooseGguf(cache_.name(), listing, tag));
    const std::string first = *parts.begin();
    if (files == ModelFiles::kConfigOnly &&
        !std::ranges::all_of(parts,
                             [&](auto& part) { return cache_.Has(part); })) {
      absl::StatusOr<fs::path> header = FetchGgufHeaders(cache_, parts);
      if (header.ok()) return header;
      return absl::FailedPreconditionError(absl::StrCat(
          "the header of ", first,
          " could not be read from the hub: ", header.status().message(),
          ". Name the model that it was made from, with --weight-type."));
    }
    if (files == ModelFiles::kTextOnly) parts = {first};
    ABSL_RETURN_IF_ERROR(FetchMissing(parts));
    return cache_.Folder() / first;
  }

 private:
  // Whether all that is known of the repository is GGUF files in the cache.
  bool IsUnlistedGguf() const {
    return cache_.Listing().empty() && !cache_.Has(FindWeights()->name) &&
           std::ranges::any_of(cache_.Files(), IsGgufModelName);
  }

  absl::StatusOr<fs::path> FetchConfig() const {
    if (IsUnlistedGguf() && !cache_.Has("config.json"))
      return FetchGguf("", ModelFiles::kConfigOnly);
    const std::set<std::string> listing = cache_.Listing();
    // Given several names, `hf` lists the repository and skips those it lacks.
    std::vector<std::string> names;
    for (const char* file : kConfigFiles) {
      if (listing.empty() ? !cache_.Has("config.json")
                          : listing.contains(file) && !cache_.Has(file)) {
        names.emplace_back(file);
      }
    }
    if (!names.empty()) {
      ABSL_RETURN_IF_ERROR(cache_.Download(names));
    }
    if (cache_.Has("config.json")) return cache_.Folder();
    return FetchGguf("", ModelFiles::kConfigOnly);
  }

  bool HasSmallFiles(ModelFiles files) const {
    const std::set<std::string> listing = cache_.Listing();
    if (!listing.empty()) {
      return std::ranges::all_of(listing, [&](const std::string& file) {
        const bool needed = file == kIndex ||
                            MatchesAny(file, kSettingsFiles) ||
                            (!cache_.Has("tokenizer.json") &&
                             MatchesAny(file, kOlderVocabularyFiles));
        return !needed || cache_.Has(file);
      });
    }
    return HasVocabulary() &&
           (files == ModelFiles::kTextOnly ||
            (cache_.Has("config.json") && cache_.Has(FindWeights()->name)));
  }

  bool HasVocabulary() const {
    return cache_.Has("tokenizer.json") || cache_.Has("tokenizer.model") ||
           cache_.Has("spiece.model") || cache_.Has("tiktoken.model") ||
           (cache_.Has("vocab.json") && cache_.Has("merges.txt"));
  }

  // Null only if the listing shows that there is none.
  const WeightsFile* FindWeights() const {
    const std::set<std::string> listing = cache_.Listing();
    for (const WeightsFile& file : kWeightsFiles) {
      if (listing.contains(file.name) || cache_.Has(file.name)) return &file;
    }
    return listing.empty() ? kWeightsFiles : nullptr;
  }

  absl::Status FetchMissing(const std::set<std::string>& names) const {
    std::vector<std::string> arguments;
    for (const std::string& name : names) {
      if (!cache_.Has(name)) arguments.push_back(name);
    }
    if (arguments.empty()) return absl::OkStatus();
    return cache_.Download(arguments);
  }

  HubSnapshot& cache_;
};

}  // namespace

absl::StatusOr<fs::path> ResolveModel(const std::string& model,
                                      ModelFiles files) {
  std::error_code error;
  if (fs::exists(fs::status(model, error))) return fs::path(model);
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(model, absl::MaxSplits(':', 1));
  const auto& [versioned, tag] = parts;
  const auto [name, revision] = std::pair<std::string, std::string>(
      absl::StrSplit(versioned, absl::MaxSplits('@', 1)));
  absl::Status missing =
      absl::NotFoundError(absl::StrCat(model, ": ", error.message()));
  if (!CouldBeHubName(name) ||
      (name != versioned && !CouldBeRevision(revision)))
    return missing;
  HubSnapshot cache(name, revision);
  // With a folder `models` here, `models/typo` is surely a path.
  if (fs::exists(fs::path(name).parent_path(), error) && cache.Commit().empty())
    return missing;
  const Fetcher fetcher(cache);
  return tag.empty() ? fetcher.FetchFolder(files)
                     : fetcher.FetchGguf(tag, files);
}

}  // namespace amoeba::client
