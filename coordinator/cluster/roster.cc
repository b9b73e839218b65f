#include "coordinator/cluster/roster.h"

#include <algorithm>
#include <ranges>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace amoeba {
namespace {

template <typename... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat("was refused: ", parts...));
}

}  // namespace

std::string WorkerName(const Hello& hello) {
  return absl::StrCat("worker ", hello.host, " (pid ", hello.pid, ")");
}

absl::Status ProtocolError(std::string_view what) {
  return absl::InternalError(absl::StrCat("broke the protocol: it ", what));
}

absl::Status Roster::Admit(WorkerId id, const Hello& hello, absl::Time now) {
  if (hello.build != options_.build) {
    return Refusal("its build is ", hello.build, ", but the coordinator's is ",
                   options_.build, ". Run the same build on every machine.");
  }
  if (options_.check_weights) {
    const absl::Status verdict =
        options_.check_weights(hello.model_fingerprint);
    if (!verdict.ok()) {
      return {verdict.code(), Refusal(verdict.message()).message()};
    }
  } else if (hello.model_fingerprint != options_.model_fingerprint) {
    return Refusal("it has other weights. Its model's fingerprint is ",
                   hello.model_fingerprint, ", but the served model's is ",
                   options_.model_fingerprint,
                   ". Give it a copy of the same checkpoint.");
  }
  if (hello.kv_type != options_.layout.groups.front().type) {
    return Refusal(
        "its KV cache has another type than the server's. Give both the same "
        "--kv-type.");
  }
  if (common_sets_.empty()) {
    backend_ = hello.backend;
    common_sets_ = hello.instruction_sets;
  }
  if (hello.backend != backend_) {
    return Refusal("its back end is ", hello.backend,
                   ", but the other workers use ", backend_,
                   ". Give every worker the same --device.");
  }
  std::vector<std::string> shared = common_sets_;
  std::erase_if(shared, [&](const std::string& set) {
    return !absl::c_linear_search(hello.instruction_sets, set);
  });
  if (shared.empty()) {
    return Refusal(
        "it can run the instruction sets [",
        absl::StrJoin(hello.instruction_sets, ", "),
        "], but the other workers use [", absl::StrJoin(common_sets_, ", "),
        hello.backend.starts_with("cuda")
            ? "]. Use GPUs of one architecture, which CUDA_VISIBLE_DEVICES can "
              "choose."
            : "]. Restart the server so that it waits for this worker "
              "too, and all agree on a set that they share.");
  }
  common_sets_ = std::move(shared);
  members_[id] = {.id = id,
                  .hello = hello,
                  .founder = instruction_set_.empty(),
                  .heard_at = now,
                  .progressed_at = now};
  if (std::ssize(members_) == options_.founders) EndFounding();
  return absl::OkStatus();
}

void Roster::EndFounding() {
  common_sets_.resize(1);
  instruction_set_ = common_sets_.front();
}

void Roster::Remove(WorkerId id) {
  members_.erase(id);
  SettleContext();
}

absl::Status Roster::CheckCapacity(const Loaded& loaded) const {
  if (loaded.max_seq_length < max_seq_length_) {
    return Refusal("it holds sequences of ", loaded.max_seq_length,
                   " tokens, but the server promises ", max_seq_length_,
                   ". Start it with --max-seq-length ", max_seq_length_,
                   " and enough --host-memory, or restart the server with "
                   "--max-seq-length ",
                   loaded.max_seq_length, ".");
  }
  const int longest_source = has_encoder() ? max_seq_length_ : 0;
  const int pages =
      options_.layout.SequencePages(max_seq_length_, longest_source);
  if (loaded.kv_pages < pages ||
      loaded.max_batch_tokens < std::max(longest_source, 1) ||
      loaded.budget_bytes < 1) {
    return Refusal("its memory plan cannot run a sequence: it has ",
                   loaded.kv_pages, " KV pages, ", loaded.max_batch_tokens,
                   " rows in a step and ", loaded.budget_bytes, " bytes.");
  }
  return absl::OkStatus();
}

void Roster::SetLoaded(Member& member, Loaded loaded) {
  member.loaded = std::move(loaded);
  SettleContext();
}

void Roster::SettleContext() {
  if (max_seq_length_ > 0) return;
  // After a restart, all founders may have gone again.
  const auto members = std::views::values(members_);
  const bool has_founder = std::ranges::any_of(members, &Member::founder);
  std::optional<int> shortest;
  for (const Member& member : members) {
    if (member.founder && !member.loaded) return;
    if (member.founder == has_founder && member.loaded) {
      const int own = member.loaded->max_seq_length;
      shortest = std::min(shortest.value_or(own), own);
    }
  }
  if (!shortest) return;
  max_seq_length_ = options_.max_seq_length > 0 ? options_.max_seq_length
                                                : std::max(*shortest, 1);
}

Member* Roster::Find(WorkerId id) {
  const auto it = members_.find(id);
  return it == members_.end() ? nullptr : &it->second;
}

}  // namespace amoeba
