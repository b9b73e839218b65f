#include "model/checkpoint/weights_id.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/checksum.h"

namespace amoeba {
namespace {

constexpr std::string_view kUndecided = "its weights have yet to be compared";

}  // namespace

WeightsId WeightsId::Parse(std::string_view text) {
  std::vector<std::string> parts = absl::StrSplit(text, ':');
  parts.resize(3);
  return {parts[0], parts[1], parts[2]};
}

std::string WeightsId::ToText() const {
  return absl::StrCat(fingerprint, ":", stamp, ":", digest);
}

std::string DigestOfSums(std::span<const uint64_t> sums) {
  Checksum digest(1);
  digest.Add(std::as_bytes(sums));
  return absl::StrCat(absl::Hex(digest.value(), absl::kZeroPad16));
}

absl::Status WeightsUndecided() { return absl::UnavailableError(kUndecided); }

bool IsWeightsUndecided(const absl::Status& status) {
  return absl::IsUnavailable(status) && status.message().ends_with(kUndecided);
}

}  // namespace amoeba
