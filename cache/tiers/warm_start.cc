#include "cache/tiers/warm_start.h"

#include <glog/logging.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/output_file.h"

namespace amoeba {
namespace {

constexpr std::string_view kKind = "amoeba-hot-set ";
constexpr std::string_view kVersion = "1 ";
constexpr int64_t kMaxFileBytes = 16 << 20;

static_assert(sizeof(HotExpert) == 12, "the file holds them as they are");

std::string Encode(const ModelSpec& spec, const std::vector<HotExpert>& hot) {
  const std::string_view records(reinterpret_cast<const char*>(hot.data()),
                                 hot.size() * sizeof(HotExpert));
  return absl::StrCat(kKind, kVersion, spec.fingerprint, " ",
                      Checksum::Of(records), "\n", records);
}

bool Fits(const ModelSpec& spec, const HotExpert& hot) {
  const auto [layer, expert] = hot.id;
  return layer >= 0 && layer < std::ssize(spec.layers) && expert >= 0 &&
         expert < std::ssize(spec.layers[layer].ffn.experts) && hot.rate >= 0 &&
         hot.rate <= 1;
}

absl::StatusOr<std::vector<HotExpert>> ReadHotSet(
    const std::filesystem::path& path, const ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(const std::string contents,
                        ReadFile(path, kMaxFileBytes));
  const auto refusal = [&](const char* cause) {
    return absl::DataLossError(path.string() + cause);
  };
  std::string_view rest = contents;
  if (!absl::ConsumePrefix(&rest, kKind)) return refusal(" is damaged");
  if (!absl::ConsumePrefix(&rest, kVersion)) {
    return refusal(" has another version");
  }
  if (!rest.starts_with(spec.fingerprint + " ")) {
    return refusal(" belongs to another model");
  }
  rest.remove_prefix(rest.find('\n') + 1);
  std::vector<HotExpert> hot(rest.size() / sizeof(HotExpert));
  std::copy_n(rest.data(), hot.size() * sizeof(HotExpert),
              reinterpret_cast<char*>(hot.data()));
  const auto fits = [&](const HotExpert& it) { return Fits(spec, it); };
  if (Encode(spec, hot) != contents || !std::ranges::all_of(hot, fits)) {
    return refusal(" is damaged");
  }
  return hot;
}

}  // namespace

WarmStart::WarmStart(const ModelSpec& spec, ExpertCache& cache,
                     std::filesystem::path folder, absl::Duration period)
    : spec_(spec),
      cache_(cache),
      folder_(std::move(folder)),
      period_(period),
      due_(absl::Now() + period) {}

WarmStart::~WarmStart() {
  if (changed_) Save();
}

void WarmStart::SetRank(int rank, int ranks) {
  const bool first = path_.empty();
  path_ =
      folder_ / absl::StrCat(spec_.fingerprint, ".hot-", rank, "-of-", ranks);
  if (!first) return;
  const absl::StatusOr<std::vector<HotExpert>> hot = ReadHotSet(path_, spec_);
  if (hot.ok()) {
    cache_.Warm(*hot);
  } else if (!absl::IsNotFound(hot.status())) {
    LOG(WARNING) << "starting cold: " << hot.status().message();
  }
}

void WarmStart::AfterStep() {
  changed_ = true;
  if (absl::Now() >= due_) Save();
}

void WarmStart::Save() {
  changed_ = false;
  due_ = absl::Now() + period_;
  if (saver_.joinable()) saver_.join();
  saver_ = std::jthread(
      [this, path = path_, contents = Encode(spec_, cache_.HotSet())] {
        const absl::Status status = ReplaceFile(path, contents);
        LOG_IF(WARNING, !status.ok() && !failing_)
            << "the hot set is not saved: " << status.message();
        failing_ = !status.ok();
      });
}

}  // namespace amoeba
