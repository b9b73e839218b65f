#include "client/command/hub/hub_snapshot.h"

#include <iostream>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/json.h"
#include "client/command/child.h"
#include "client/command/programs.h"

namespace amoeba::client {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

HubSnapshot::HubSnapshot(std::string name, const std::string& revision)
    : name_(std::move(name)),
      revision_(revision.empty() ? "main" : revision),
      root_(CacheFolder() /
            ("models--" + absl::StrReplaceAll(name_, {{"/", "--"}}))) {
  if (!revision.empty() || !Commit().empty()) return;
  if (const std::set<std::string> cached = CachedCommits();
      cached.size() == 1) {
    revision_ = *cached.begin();
    std::cerr << "Using the cached revision " << name_ << '@' << revision_
              << '\n';
  }
}

std::set<std::string> HubSnapshot::CachedCommits() const {
  std::set<std::string> commits;
  std::error_code error;
  for (fs::directory_iterator entry(root_ / "snapshots", error), end;
       entry != end; entry.increment(error)) {
    commits.insert(entry->path().filename());
  }
  return commits;
}

std::string HubSnapshot::Commit() const {
  const absl::StatusOr<std::string> named =
      ReadFile(root_ / "refs" / revision_, 256);
  if (named.ok()) return std::string(absl::StripAsciiWhitespace(*named));
  return CachedCommits().contains(revision_) ? revision_ : "";
}

bool HubSnapshot::Has(std::string_view file) const {
  std::error_code ignored;
  return fs::exists(Folder() / file, ignored);
}

std::set<std::string> HubSnapshot::Files() const {
  std::set<std::string> names;
  if (Commit().empty()) return names;
  const fs::path folder = Folder();
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (entry->is_regular_file(error))
      names.insert(entry->path().lexically_relative(folder));
  }
  return names;
}

std::set<std::string> HubSnapshot::Listing() const {
  const absl::StatusOr<Json> tree =
      ReadJsonFile(root_ / "trees" / (Commit() + ".json"));
  std::set<std::string> names;
  if (tree.ok() && tree->contains("files")) {
    for (const auto& file : tree->at("files").items()) names.insert(file.key());
  }
  return names;
}

absl::Status HubSnapshot::Download(const std::vector<std::string>& arguments) {
  Child::Options options = {.argv = {FindDownloader(), "download", name_}};
  options.argv.insert(options.argv.end(), arguments.begin(), arguments.end());
  options.argv.push_back("--revision=" +
                         (Commit().empty() ? revision_ : Commit()));
  options.argv.push_back("--cache-dir=" + root_.parent_path().string());
  const absl::StatusOr<std::unique_ptr<Child>> started = Child::Start(options);
  if (!started.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        name_,
        " is not a path here, and downloading it needs the `hf` command (",
        started.status().message(),
        "). Install it with `pip install huggingface_hub`, or name it with "
        "AMOEBA_HF."));
  }
  if (!std::exchange(announced_, true))
    std::cerr << "Downloading " << name_ << '\n';
  Child& hf = **started;
  for (; !hf.ended(); hf.Poll()) {
    hf.TakeOutput();
    absl::SleepFor(absl::Milliseconds(10));
  }
  if (hf.ExitedWith(0) && !Commit().empty()) return absl::OkStatus();
  std::string message = absl::StrCat(
      name_,
      " is not a path here, and could not be downloaded from the hub: hf ",
      hf.DescribeEnd());
  if (const std::set<std::string> cached = CachedCommits();
      Commit().empty() && !cached.empty()) {
    absl::StrAppend(&message, ". To use a cached revision, write ", name_,
                    "@ and one of ", absl::StrJoin(cached, ", "));
  }
  return absl::UnavailableError(message);
}

}  // namespace amoeba::client
