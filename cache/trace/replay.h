// The share of a trace's demands that find their expert in a cache of `slots`,
// at least one, which starts empty and never prefetches. A visit's hits are
// counted before any of its misses evicts.
#ifndef AMOEBA_CACHE_TRACE_REPLAY_H_
#define AMOEBA_CACHE_TRACE_REPLAY_H_

#include "cache/trace/trace.h"

namespace amoeba {

// With the workers' own policy and slot table.
double HitRate(const Trace& trace, int slots);

// With `per_layer`, each layer has an equal part of the slots to itself.
double LruHitRate(const Trace& trace, int slots, bool per_layer);

// With Belady's rule, which knows the future: no policy hits more often.
double OptimalHitRate(const Trace& trace, int slots);

}  // namespace amoeba

#endif  // AMOEBA_CACHE_TRACE_REPLAY_H_
