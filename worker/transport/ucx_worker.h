#ifndef AMOEBA_WORKER_TRANSPORT_UCX_WORKER_H_
#define AMOEBA_WORKER_TRANSPORT_UCX_WORKER_H_

#include <ucp/api/ucp.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/transport/transport.h"

namespace amoeba {

// Owns a UCX worker, its endpoints and its unfinished transfers. Data moves
// only within its calls, or through RDMA. Not thread-safe.
//
// Destroying it waits for no peer, and ends all access to the buffers.
class UcxWorker {
 public:
  // A transfer that has not succeeded: `UCS_INPROGRESS`, or its failure.
  struct Unfinished {
    int rank = 0;
    ucs_status_t status = UCS_INPROGRESS;
    void* request = nullptr;
    int64_t receive_bytes = 0;  // Zero for a send.
  };

  static absl::StatusOr<std::unique_ptr<UcxWorker>> Create(
      ucp_context_h context);

  UcxWorker(const UcxWorker&) = delete;
  UcxWorker& operator=(const UcxWorker&) = delete;
  ~UcxWorker();

  const std::string& address() const { return address_; }

  // Called once. Does not wait; transfers with a rank that it cannot reach
  // fail.
  void AddPeers(int rank, std::span<const std::string> addresses);

  void Send(const Transfer& transfer);
  void Receive(const Transfer& transfer);

  // Moves some data, and returns whether anything happened.
  bool Progress();
  // As of the last `Progress`.
  std::span<const Unfinished> unfinished() const { return unfinished_; }

  // Asks for `event_descriptor` to become readable when `Progress` has work.
  // Returns false if it may have some already, or cannot tell.
  bool Arm() { return ucp_worker_arm(worker_) == UCS_OK; }
  int event_descriptor() const { return event_descriptor_; }

 private:
  struct Peer {
    ucp_ep_h endpoint = nullptr;
    ucp_tag_t key = 0;
    ucs_status_t status = UCS_ERR_UNREACHABLE;
  };

  UcxWorker() = default;

  void Track(int rank, ucs_status_ptr_t request, int64_t receive_bytes);
  void Update(Unfinished& transfer) const;

  ucp_worker_h worker_ = nullptr;
  int event_descriptor_ = -1;
  // A message's tag is its receiver's key plus its sender's rank. The key is a
  // random secret that only the coordinator passes on, so neither a stranger's
  // message nor one of an earlier epoch meets a receive.
  ucp_tag_t key_ = 0;
  std::string address_;  // The key, then UCX's address.
  int rank_ = 0;
  std::vector<Peer> peers_;  // By rank.
  std::vector<Unfinished> unfinished_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TRANSPORT_UCX_WORKER_H_
