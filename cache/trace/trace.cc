#include "cache/trace/trace.h"

#include <glog/logging.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <map>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/json.h"
#include "base/sizes.h"
#include "cache/policy/expert_sizes.h"

namespace amoeba {
namespace {

constexpr size_t kMaxLineBytes = 16 << 20;
constexpr int64_t kMaxRows = 1 << 24;

absl::Status Invalid(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

// Null if `object` is no object, or lacks `key`.
const Json* Member(const Json* object, const std::string& key) {
  if (object == nullptr || !object->is_object()) return nullptr;
  const auto found = object->find(key);
  return found == object->end() || found->is_null() ? nullptr : &*found;
}

absl::StatusOr<int32_t> Within(const Json& value, std::string_view what,
                               int64_t least, int64_t most) {
  if (value.is_number_integer() && value >= least && value <= most) {
    return value.get<int32_t>();
  }
  return Invalid(what, " must be a whole number from ", least, " to ", most);
}

// Returns the experts in a layer, or 0 if it does not say.
absl::StatusOr<int> ReadMeta(const Json& line) {
  const Json* meta = Member(&line, "meta");
  if (meta == nullptr) return Invalid("a trace starts with {\"meta\": {...}}");
  const Json* version = Member(meta, "version");
  if (version != nullptr && *version != kTraceVersion) {
    return Invalid("the trace has another version than ", kTraceVersion,
                   ", which is all that this release reads");
  }
  const Json* experts = Member(meta, "n_experts");
  if (experts == nullptr) return 0;
  return Within(*experts, "n_experts", 1, kMaxExperts);
}

absl::StatusOr<std::vector<ExpertDemand>> ReadDemands(const Json& ids,
                                                      const Json* rows,
                                                      int experts) {
  if (!ids.is_array()) return Invalid("a layer's experts must be a list");
  if (rows != nullptr && (!rows->is_array() || rows->size() != ids.size())) {
    return Invalid("\"rows\" must have a number for each routed expert");
  }
  std::map<int32_t, int64_t> counts;
  for (size_t i = 0; i < ids.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(const int32_t id,
                          Within(ids[i], "an expert", 0, experts - 1));
    int32_t count = 1;
    if (rows != nullptr) {
      ABSL_ASSIGN_OR_RETURN(count,
                            Within((*rows)[i], "a row count", 1, kMaxRows));
    }
    counts[id] += count;
  }
  std::vector<ExpertDemand> demands;
  for (const auto& [id, count] : counts) {
    demands.push_back({id, static_cast<int32_t>(std::min(count, kMaxRows))});
  }
  return demands;
}

absl::Status ReadStep(const Json& line, int experts, Trace& trace) {
  const Json* routed = Member(&line, "routed");
  if (routed == nullptr || !routed->is_object()) {
    return Invalid(
        "a step needs \"routed\", an object with a list for each layer");
  }
  const int64_t first = std::ssize(trace.visits);
  for (const auto& [key, ids] : routed->items()) {
    Trace::Visit& visit = trace.visits.emplace_back();
    if (!absl::SimpleAtoi(key, &visit.layer) || visit.layer < 0 ||
        visit.layer >= kMaxTraceLayers) {
      return Invalid("a layer must be a whole number below ", kMaxTraceLayers);
    }
    ABSL_ASSIGN_OR_RETURN(
        visit.demands,
        ReadDemands(ids, Member(Member(&line, "rows"), key), experts));
  }
  std::ranges::stable_sort(trace.visits.begin() + first, trace.visits.end(), {},
                           &Trace::Visit::layer);
  ++trace.steps;
  return absl::OkStatus();
}

// Leaves out the layers that route nothing, and counts the rest.
void Renumber(Trace& trace) {
  std::map<int, int> numbers;
  std::erase_if(trace.visits,
                [](const auto& it) { return it.demands.empty(); });
  for (const Trace::Visit& visit : trace.visits) {
    numbers[visit.layer] = 0;
    trace.experts = std::max(trace.experts, visit.demands.back().expert + 1);
  }
  for (auto& [layer, number] : numbers) number = trace.layers++;
  for (Trace::Visit& visit : trace.visits) visit.layer = numbers[visit.layer];
}

std::string MetaLine(const ModelSpec& spec) {
  int chosen = 1;
  for (const LayerSpec& layer : spec.layers) {
    chosen = std::max(chosen, layer.ffn.experts_per_token);
  }
  return Json{{"meta",
               {{"version", kTraceVersion},
                {"model", spec.family},
                {"fingerprint", spec.fingerprint},
                {"layers", spec.layers.size()},
                {"top_k", chosen},
                {"n_experts", std::max(MostExperts(spec), 1)}}}}
      .dump();
}

void AppendList(int layer, const std::vector<int32_t>& list, std::string& to) {
  absl::StrAppend(&to, to.empty() ? "" : ",", "\"", layer, "\":[",
                  absl::StrJoin(list, ","), "]");
}

}  // namespace

absl::StatusOr<Trace> ParseTrace(std::string_view text, std::string_view name) {
  Trace trace;
  bool started = false;
  for (int64_t number = 0;
       const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::string place = absl::StrCat(name, ", line ", ++number);
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    if (line.size() > kMaxLineBytes)
      return Invalid(place, " is over 16 MiB long");
    ABSL_ASSIGN_OR_RETURN(const Json json, ParseJson(line, place));
    if (std::exchange(started, true)) {
      ABSL_RETURN_IF_ERROR(
          ReadStep(json, trace.experts > 0 ? trace.experts : kMaxExperts,
                   trace))
              .SetPrepend()
          << place << ": ";
    } else {
      ABSL_ASSIGN_OR_RETURN(trace.experts, ReadMeta(json),
                            _.SetPrepend() << place << ": ");
    }
  }
  Renumber(trace);
  if (trace.visits.empty()) return Invalid(name, " has no routed experts");
  return trace;
}

absl::StatusOr<TraceWriter> TraceWriter::Open(const std::filesystem::path& path,
                                              const ModelSpec& spec,
                                              int64_t max_bytes) {
  TraceWriter writer;
  writer.max_bytes_ = max_bytes;
  writer.path_ = path;
  const std::string meta = MetaLine(spec) + '\n';
  std::ifstream old(path);
  std::string start(meta.size(), '\0');
  start.resize(old.read(start.data(), std::ssize(start)).gcount());
  if (!start.empty() && start != meta) {
    return absl::AlreadyExistsError(absl::StrCat(
        writer.path_,
        " exists, and is not a trace of this model. Name another file."));
  }
  writer.bytes_ = std::ssize(meta);
  constexpr auto kAnyLength = std::numeric_limits<std::streamsize>::max();
  for (; old.ignore(kAnyLength, '\n').good(); ++writer.step_) {
    writer.bytes_ += old.gcount();
  }
  // A kill may have cut the last step short.
  if (old.gcount() > 0) {
    std::error_code error;
    std::filesystem::resize_file(path, writer.bytes_, error);
    if (error) {
      return absl::ErrnoToStatus(error.value(),
                                 absl::StrCat("cannot write ", writer.path_));
    }
  }
  writer.file_.open(path, std::ios::app);
  if (start.empty()) writer.file_ << meta;
  if (!writer.file_.flush()) {
    return absl::ErrnoToStatus(errno,
                               absl::StrCat("cannot write ", writer.path_));
  }
  return writer;
}

void TraceWriter::Add(int layer, std::span<const int32_t> choices) {
  if (!file_.is_open()) return;
  std::map<int32_t, int32_t> counts;
  for (const int32_t expert : choices) {
    if (expert >= 0) ++counts[expert];
  }
  std::vector<int32_t> experts;
  std::vector<int32_t> rows;
  for (const auto& [expert, count] : counts) {
    experts.push_back(expert);
    rows.push_back(count);
  }
  AppendList(layer, experts, routed_);
  if (std::ranges::count(rows, 1) < std::ssize(rows))
    AppendList(layer, rows, rows_);
}

void TraceWriter::EndStep() {
  if (!file_.is_open()) return;
  std::string line =
      absl::StrCat("{\"step\":", step_, ",\"routed\":{", routed_, "}");
  if (!rows_.empty()) absl::StrAppend(&line, ",\"rows\":{", rows_, "}");
  line += "}\n";
  routed_.clear();
  rows_.clear();
  if (bytes_ + std::ssize(line) > max_bytes_) {
    Stop(absl::StrCat("it has reached its limit of ", FormatSize(max_bytes_),
                      ". Name another file to record more"));
  } else if (!(file_ << line).flush()) {
    Stop(absl::ErrnoToStatus(errno, "it cannot be written").message());
    // So that the steps before it can still be replayed.
    std::error_code ignored;
    std::filesystem::resize_file(path_, bytes_, ignored);
  } else {
    bytes_ += std::ssize(line);
    ++step_;
  }
}

void TraceWriter::Stop(std::string_view cause) {
  LOG(WARNING) << "The trace " << path_ << " ends after " << step_
               << " steps, since " << cause;
  file_.close();
}

}  // namespace amoeba
