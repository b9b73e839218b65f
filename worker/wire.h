// The worker's half of the translation between model/protocol/control.h and its
// protos.
#ifndef AMOEBA_WORKER_WIRE_H_
#define AMOEBA_WORKER_WIRE_H_

#include "model/protocol/control.h"
#include "proto/worker.pb.h"

namespace amoeba {

// A command of an unknown kind becomes a `Dismissal` that says so.
Command FromWire(const worker::v1::Command& message);

worker::v1::Report ToWire(const Report& report);
worker::v1::Heartbeat ToWire(const Heartbeat& heartbeat);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_WIRE_H_
