#include "cache/store/served_weights.h"

#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

// Enough to keep a disk busy, and few enough to leave the workers their cores.
constexpr int kThreads = 2;

absl::Status OtherWeights(std::string_view what, std::string_view theirs,
                          std::string_view ours) {
  return absl::FailedPreconditionError(
      absl::StrCat("it has other weights. Its model's ", what, " is ", theirs,
                   ", but the served model's is ", ours,
                   ". Give it a copy of the same checkpoint."));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ServedWeights>> ServedWeights::Open(
    const std::filesystem::path& model, std::string_view store) {
  ABSL_ASSIGN_OR_RETURN(StampedModel stamped, StampedModel::Load(model));
  WeightsId id = store.empty() ? stamped.id() : WeightsId::Parse(store);
  if (!store.empty() && id.digest.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", store,
                     "\" lacks the store's digest. Name the store as the "
                     "model instead."));
  }
  auto weights =
      absl::WrapUnique(new ServedWeights(std::move(stamped), std::move(id)));
  if (weights->id_.digest.empty()) {
    ABSL_ASSIGN_OR_RETURN(weights->reader_, weights->model_.OpenReader({}));
  }
  return weights;
}

ServedWeights::ServedWeights(StampedModel model, WeightsId id)
    : model_(std::move(model)), id_(std::move(id)) {}

absl::Status ServedWeights::Check(std::string_view worker) {
  const WeightsId theirs = WeightsId::Parse(worker);
  if (theirs.fingerprint != id_.fingerprint) {
    return OtherWeights("fingerprint", theirs.fingerprint, id_.fingerprint);
  }
  if (!id_.stamp.empty() && theirs.stamp == id_.stamp) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::string ours, PollDigest());
  if (theirs.digest.empty()) return WeightsUndecided();
  if (theirs.digest == ours) return absl::OkStatus();
  return OtherWeights("digest", theirs.digest, ours);
}

absl::StatusOr<std::string> ServedWeights::PollDigest() {
  if (!id_.digest.empty()) return id_.digest;
  const absl::MutexLock lock(mutex_);
  if (digest_ && digest_->ok()) return *digest_;
  if (digest_) {
    // The fault may pass, so the next worker causes another attempt.
    const absl::Status fault = digest_->status();
    digest_.reset();
    return absl::FailedPreconditionError(absl::StrCat(
        "it may have other weights, and the served ones cannot be read to "
        "compare them: ",
        fault.message()));
  }
  if (!std::exchange(reading_, true)) {
    pass_ = std::jthread([this](std::stop_token stop) {
      absl::StatusOr<std::string> digest = model_.Digest(
          {.threads = kThreads, .stop = std::move(stop)}, {}, reader_.get());
      const absl::MutexLock done(mutex_);
      digest_ = std::move(digest);
      reading_ = false;
    });
  }
  return WeightsUndecided();
}

}  // namespace amoeba
