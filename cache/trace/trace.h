// Routing traces: the experts that each step asked of each layer.
//
// A trace is JSON Lines. The first is {"meta": {...}}, with the optional
// numbers "version" and "n_experts". Each other line is a step:
//
//   {"step": 0, "routed": {"3": [5, 9]}, "rows": {"3": [2, 1]}}
//
// "routed" has each layer's distinct experts. "rows" has how many tokens chose
// each of them, and may leave out a layer in which all had one.
#ifndef AMOEBA_CACHE_TRACE_TRACE_H_
#define AMOEBA_CACHE_TRACE_TRACE_H_

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/policy/expert_id.h"
#include "model/spec/model_spec.h"

namespace amoeba {

inline constexpr int kTraceVersion = 1;
inline constexpr int kMaxTraceLayers = 1024;
inline constexpr int64_t kMaxTraceBytes = int64_t{1} << 30;

struct Trace {
  struct Visit {
    int layer = 0;  // Among those that the trace has.
    std::vector<ExpertDemand> demands;
  };

  int layers = 0;
  int experts = 0;  // In a layer.
  int64_t steps = 0;
  std::vector<Visit> visits;
};

// Errors start with `name` and the line.
absl::StatusOr<Trace> ParseTrace(std::string_view text, std::string_view name);

// Writes a trace as it happens. Not thread-safe.
class TraceWriter {
 public:
  // Adds to a trace that is there already, as after a restart, in place of any
  // unfinished last line. Refuses any other file that is not empty. The file
  // never grows past `max_bytes`.
  static absl::StatusOr<TraceWriter> Open(const std::filesystem::path& path,
                                          const ModelSpec& spec,
                                          int64_t max_bytes = kMaxTraceBytes);

  // `choices` has the experts of all rows. Negative ones are left out.
  void Add(int layer, std::span<const int32_t> choices);
  // Writes the step's line. If that fails or does not fit, it warns once and
  // writes no more.
  void EndStep();

 private:
  void Stop(std::string_view cause);

  std::string path_;
  std::ofstream file_;  // Closed once the trace has ended.
  int64_t bytes_ = 0;   // Of its whole lines.
  int64_t max_bytes_ = 0;
  int64_t step_ = 0;
  std::string routed_;
  std::string rows_;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_TRACE_TRACE_H_
