#ifndef AMOEBA_COORDINATOR_CLUSTER_ROSTER_H_
#define AMOEBA_COORDINATOR_CLUSTER_ROSTER_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/scheduling/sequence.h"
#include "model/protocol/control.h"
#include "model/spec/page_layout.h"

namespace amoeba {

// What is known of a worker that was let in.
struct Member {
  WorkerId id = 0;
  Hello hello;
  bool founder = false;  // One of those that the server waited for at start.
  bool welcomed = false;
  std::optional<Loaded> loaded;
  Heartbeat heartbeat;
  absl::Time heard_at;
  absl::Time progressed_at;
};

// Judges a `Hello::model_fingerprint`, without blocking. Errors speak of the
// worker as "it".
using WeightsCheck = std::function<absl::Status(std::string_view)>;

// "worker HOST (pid N)", for messages.
std::string WorkerName(const Hello& hello);

// A reason to evict a worker, which follows its name.
absl::Status ProtocolError(std::string_view what);

// The workers that are connected, and the terms on which they may serve. Not
// thread-safe.
//
// The founders settle the back end, the instruction set and the length of the
// context. These then hold for the server's life, so that a stream keeps its
// bits even if every worker is replaced.
class Roster {
 public:
  struct Options {
    std::string build;
    std::string model_fingerprint;
    int founders = 1;
    int max_seq_length = 0;  // 0 is the most that every founder can hold.
    PageLayout layout;
    bool has_encoder = false;
    // If set, it decides in place of `model_fingerprint`.
    WeightsCheck check_weights;
  };

  explicit Roster(Options options) : options_(std::move(options)) {}

  // Errors say what is wrong with the worker, and follow its name.
  absl::Status Admit(WorkerId id, const Hello& hello, absl::Time now);
  // Requires `max_seq_length()`.
  absl::Status CheckCapacity(const Loaded& loaded) const;
  void SetLoaded(Member& member, Loaded loaded);
  void Remove(WorkerId id);
  // Makes do with the founders that have come, of which there must be one.
  void EndFounding();

  Member* Find(WorkerId id);
  std::map<WorkerId, Member>& members() { return members_; }
  const std::map<WorkerId, Member>& members() const { return members_; }

  // Empty until every founder has said hello.
  const std::string& instruction_set() const { return instruction_set_; }
  bool has_encoder() const { return options_.has_encoder; }
  // 0 until every founder has loaded.
  int max_seq_length() const { return max_seq_length_; }

 private:
  void SettleContext();

  Options options_;
  std::map<WorkerId, Member> members_;
  std::string backend_;
  std::vector<std::string> common_sets_;  // Best first.
  std::string instruction_set_;
  int max_seq_length_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CLUSTER_ROSTER_H_
