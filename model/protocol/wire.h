// Between the structs of control.h and the messages of proto/worker.proto.
#ifndef AMOEBA_MODEL_PROTOCOL_WIRE_H_
#define AMOEBA_MODEL_PROTOCOL_WIRE_H_

#include "model/protocol/control.h"
#include "proto/worker.pb.h"

namespace amoeba {

worker::v1::Command ToWire(const Command& command);
worker::v1::Report ToWire(const Report& report);
worker::v1::Heartbeat ToWire(const Heartbeat& heartbeat);

// A kind that this build does not know becomes a `Dismissal` or a `Failure`.
Command FromWire(const worker::v1::Command& message);
Report FromWire(const worker::v1::Report& message);
Heartbeat FromWire(const worker::v1::Heartbeat& message);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_PROTOCOL_WIRE_H_
