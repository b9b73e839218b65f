#include "coordinator/grpc/request_reader.h"

#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/serving/front_options.h"
#include "coordinator/serving/request_cost.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace amoeba {
namespace {

namespace protobuf = google::protobuf;
using Use = Allowance::Use;

// How long a message may take to arrive, and how long if others wait for room.
constexpr absl::Duration kUploadTime = absl::Seconds(60);
constexpr absl::Duration kContestedUploadTime = absl::Seconds(3);

// Two bytes on the wire can be a whole message or a string, in the request and
// in the engine's copy. One can be a token id, in several growing lists.
constexpr int64_t kBytesPerObject = 256;
constexpr int64_t kBytesPerNumberByte = 24;

// What the fields of a message become, but for the text of its strings.
int64_t FieldBytes(protobuf::io::CodedInputStream& input,
                   const protobuf::Descriptor& type) {
  using Wire = protobuf::internal::WireFormatLite;
  int64_t bytes = 0;
  while (const uint32_t tag = input.ReadTag()) {
    const protobuf::FieldDescriptor* field =
        type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    const bool delimited =
        Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
    bytes += delimited ? kBytesPerObject : kBytesPerNumberByte;
    if (delimited && field != nullptr && field->message_type() != nullptr) {
      const auto limit = input.ReadLengthAndPushLimit();
      bytes += FieldBytes(input, *field->message_type());
      input.PopLimit(limit);
      continue;
    }
    const int start = input.CurrentPosition();
    const bool valid = Wire::SkipField(&input, tag);
    if (!delimited || (field != nullptr && field->is_packable())) {
      bytes += kBytesPerNumberByte * (input.CurrentPosition() - start);
    }
    if (!valid) break;
  }
  return bytes;
}

absl::Status Receive(grpc::ServerContext& call,
                     absl::FunctionRef<bool(grpc::ByteBuffer*)> read,
                     Watchdog& watchdog, const Allowance& allowance,
                     grpc::ByteBuffer& message) {
  const auto judge = [&](absl::Duration waited) {
    const absl::Duration limit = allowance.IsAwaited(Use::kMessages)
                                     ? kContestedUploadTime
                                     : kUploadTime;
    if (waited < limit) return absl::OkStatus();
    return WithPayload(absl::ResourceExhaustedError(absl::StrCat(
                           "The request did not arrive within ",
                           absl::FormatDuration(limit), ". Try again.")),
                       kCodePayload, "client_too_slow");
  };
  return watchdog.Run(call, judge, [&] { return read(&message); });
}

}  // namespace

absl::Status ReadRequest(grpc::ServerContext& call,
                         absl::FunctionRef<bool(grpc::ByteBuffer*)> read,
                         Watchdog& watchdog, Allowance& allowance,
                         int64_t longest_text, Allowance::Hold& work,
                         protobuf::Message& request) {
  // gRPC tells a message's size only once all of it is in memory.
  Allowance::Hold arriving(allowance, Use::kMessages);
  ABSL_RETURN_IF_ERROR(arriving.Resize(kMaxRequestBytes, kWorkPatience));
  grpc::ByteBuffer message;
  ABSL_RETURN_IF_ERROR(Receive(call, read, watchdog, allowance, message));

  const auto size = static_cast<int>(message.Length());
  Allowance::Hold kept(allowance, UseOfBody(size));
  ABSL_RETURN_IF_ERROR(kept.Resize(size));
  grpc::Slice flat;
  if (!message.DumpToSingleSlice(&flat).ok()) return absl::CancelledError();
  message.Clear();
  arriving.Release();

  const std::string_view wire(reinterpret_cast<const char*>(flat.begin()),
                              flat.size());
  protobuf::io::CodedInputStream input(flat.begin(), size);
  ABSL_RETURN_IF_ERROR(work.Resize(FieldBytes(input, *request.GetDescriptor()) +
                                       PreparingBytes(wire, longest_text),
                                   kWorkPatience));
  if (request.ParseFromString(wire)) return absl::OkStatus();
  return Invalid("The message is not a valid ", request.GetTypeName(), ".");
}

}  // namespace amoeba
