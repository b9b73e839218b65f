// The one list of the expert cache's counters. The structs, their mappings and
// `amoeba status --json` all come from it. A new one also needs its field in
// both protos: in proto/worker.proto, in the same place.
#ifndef AMOEBA_BASE_CACHE_COUNTERS_H_
#define AMOEBA_BASE_CACHE_COUNTERS_H_

// COUNT(name) is an integer. TIME(name) is `name_micros` within the server, and
// `name_seconds` for clients. All count from a worker's start.
//
// On a GPU the first figures are those of the device's slots, but for
// `bytes_read`, and the `host_` ones are of the host's slots behind them.
#define AMOEBA_CACHE_COUNTERS(COUNT, TIME)                            \
  COUNT(slots)                                                        \
  COUNT(resident) /* Slots that hold an expert now. */                \
  COUNT(leased)   /* Slots that are pinned now. */                    \
  COUNT(hits)                                                         \
  COUNT(misses)                                                       \
  COUNT(evictions)                                                    \
  COUNT(bytes_read)                                                   \
  TIME(stall) /* Spent waiting for loads with nothing to run. */      \
  COUNT(prefetch_useful_bytes) /* Loaded on a right guess. */         \
  COUNT(prefetch_wasted_bytes) /* And on a wrong one. */              \
  COUNT(host_slots)                                                   \
  COUNT(host_resident)                                                \
  COUNT(host_hits)                                                    \
  COUNT(host_misses)                                                  \
  TIME(host_stall)    /* The part of `stall` that is due to files. */ \
  COUNT(bytes_copied) /* To the device. */

#endif  // AMOEBA_BASE_CACHE_COUNTERS_H_
