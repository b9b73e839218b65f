#include "worker/transport/ucx_worker.h"

#include <cstring>
#include <random>

#include "absl/status/status_macros.h"
#include "worker/transport/ucx_context.h"

namespace amoeba {
namespace {

void RecordFailure(void* peer_status, ucp_ep_h /*endpoint*/,
                   ucs_status_t status) {
  *static_cast<ucs_status_t*>(peer_status) = status;
}

// Naming the kind of memory saves UCX from looking it up.
constexpr ucp_request_param_t kSendParams = {
    .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
    .memory_type = UCS_MEMORY_TYPE_HOST,
};

// A receive always yields a request, from which its length is read.
constexpr ucp_request_param_t kReceiveParams = {
    .op_attr_mask =
        uint32_t{UCP_OP_ATTR_FIELD_MEMORY_TYPE} | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
    .memory_type = UCS_MEMORY_TYPE_HOST,
};

}  // namespace

absl::StatusOr<std::unique_ptr<UcxWorker>> UcxWorker::Create(
    ucp_context_h context) {
  std::unique_ptr<UcxWorker> self(new UcxWorker);
  const ucp_worker_params_t params = {
      .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
      .thread_mode = UCS_THREAD_MODE_SERIALIZED,
  };
  ABSL_RETURN_IF_ERROR(
      UcxStatus(ucp_worker_create(context, &params, &self->worker_),
                "open its shared memory and sockets"));
  ABSL_RETURN_IF_ERROR(
      UcxStatus(ucp_worker_get_efd(self->worker_, &self->event_descriptor_),
                "wait for events"));
  ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  ABSL_RETURN_IF_ERROR(UcxStatus(ucp_worker_query(self->worker_, &attributes),
                                 "find its address"));

  std::random_device random;
  self->key_ = std::uniform_int_distribution<ucp_tag_t>()(random);
  self->address_.assign(reinterpret_cast<const char*>(&self->key_),
                        sizeof key_);
  self->address_.append(reinterpret_cast<const char*>(attributes.address),
                        attributes.address_length);
  ucp_worker_release_address(self->worker_, attributes.address);
  return self;
}

UcxWorker::~UcxWorker() {
  if (worker_ == nullptr) return;
  for (const Unfinished& transfer : unfinished_) {
    if (transfer.request == nullptr) continue;
    ucp_request_cancel(worker_, transfer.request);
    ucp_request_free(transfer.request);
  }
  // This drops the endpoints too. Closing them first would need `Progress`,
  // which could write to buffers that are no longer ours.
  ucp_worker_destroy(worker_);
}

void UcxWorker::AddPeers(int rank, std::span<const std::string> addresses) {
  rank_ = rank;
  peers_.resize(addresses.size());
  for (int other = 0; other < std::ssize(addresses); ++other) {
    const std::string& address = addresses[other];
    if (other == rank || address.size() <= sizeof key_) continue;
    Peer& peer = peers_[other];
    std::memcpy(&peer.key, address.data(), sizeof key_);
    const ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = reinterpret_cast<const ucp_address_t*>(address.data() +
                                                          sizeof key_),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {RecordFailure, &peer.status},
    };
    peer.status = ucp_ep_create(worker_, &params, &peer.endpoint);
  }
}

void UcxWorker::Send(const Transfer& transfer) {
  const Peer& peer = peers_[transfer.rank];
  Track(transfer.rank,
        peer.status != UCS_OK
            ? UCS_STATUS_PTR(peer.status)
            : ucp_tag_send_nbx(peer.endpoint, transfer.data, transfer.bytes,
                               peer.key + rank_, &kSendParams),
        0);
}

void UcxWorker::Receive(const Transfer& transfer) {
  Track(transfer.rank,
        ucp_tag_recv_nbx(worker_, transfer.data, transfer.bytes,
                         key_ + transfer.rank, ~ucp_tag_t{0}, &kReceiveParams),
        transfer.bytes);
}

bool UcxWorker::Progress() {
  const bool moved = ucp_worker_progress(worker_) > 0;
  for (Unfinished& transfer : unfinished_) Update(transfer);
  std::erase_if(unfinished_, [](const Unfinished& transfer) {
    return transfer.status == UCS_OK;
  });
  return moved;
}

void UcxWorker::Track(int rank, ucs_status_ptr_t request,
                      int64_t receive_bytes) {
  if (UCS_PTR_IS_ERR(request)) {
    unfinished_.push_back({rank, UCS_PTR_STATUS(request)});
  } else if (request != nullptr) {
    unfinished_.push_back({rank, UCS_INPROGRESS, request, receive_bytes});
  }
}

void UcxWorker::Update(Unfinished& transfer) const {
  if (transfer.status != UCS_INPROGRESS) return;
  ucp_tag_recv_info_t received = {};
  transfer.status = transfer.receive_bytes > 0
                        ? ucp_tag_recv_request_test(transfer.request, &received)
                        : ucp_request_check_status(transfer.request);
  if (transfer.status == UCS_INPROGRESS) {
    // A receive belongs to no endpoint, so UCX does not fail it with one.
    const ucs_status_t peer_status = peers_[transfer.rank].status;
    if (peer_status != UCS_OK) transfer.status = peer_status;
    return;
  }
  if (transfer.status == UCS_OK &&
      static_cast<int64_t>(received.length) != transfer.receive_bytes) {
    transfer.status = UCS_ERR_MESSAGE_TRUNCATED;
  }
  ucp_request_free(transfer.request);
  transfer.request = nullptr;
}

}  // namespace amoeba
