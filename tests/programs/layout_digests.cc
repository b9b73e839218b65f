// Usage: layout_digests MODEL BACKEND TOKENS SIZES...
//
// Serves a model in one process, once for each of SIZES, such as 2x3 for tensor
// groups of 2 in 3 stages. Prints a line for each: the tokens and the digests
// of two requests, of which the longer has a prompt of TOKENS.
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "glog/logging.h"
#include "model/checkpoint/load_spec.h"
#include "model/spec/division.h"
#include "tests/programs/named_backend.h"
#include "tests/programs/simulated_cluster.h"

namespace amoeba {
namespace {

constexpr int kContext = 128;

void Serve(const ModelSpec& spec, const std::string& backend, int tokens,
           const Team::Options& team) {
  SimulatedCluster cluster(
      spec, {.coordinator = {.workers = team.size(), .team = team},
             .make_gpu = [&] { return NamedBackend(backend); }});
  for (int i = 0; i < team.size(); ++i) {
    cluster.Start({.budget_bytes = int64_t{4} << 30,
                   .device_budget_bytes = 900 << 20,
                   .max_seq_length = kContext,
                   .max_batch_size = 2,
                   .max_batch_tokens = spec.encoder ? kContext : 24,
                   .expert_slots = team.size() == 4 ? 3 : 0,
                   .prefetch = false});
  }
  cluster.Settle();
  CHECK(cluster.coordinator().CheckAccepting().ok()) << cluster.Status().detail;
  std::vector<SequenceId> ids;
  for (const int length : {tokens, 1}) {
    SequenceRequest request = {.max_new_tokens = 2};
    request.sampling.logits_digest = true;
    for (int i = 0; i < length; ++i)
      request.prompt.push_back((7 + 7919 * i) % spec.vocab_size);
    if (spec.encoder) UseEncoder(request);
    ids.push_back(cluster.Submit(request));
  }
  cluster.Settle();
  for (const SequenceId id : ids) {
    const Outcome& outcome = cluster.outcome(id);
    CHECK(outcome.finish) << outcome.status;
    for (const SampledToken& sample : outcome.tokens)
      std::cout << sample.token << ':' << sample.logits_digest << ' ';
  }
  std::cout << '\n' << std::flush;
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  CHECK_GE(argc, 5) << "usage: layout_digests MODEL BACKEND TOKENS SIZES...";
  const amoeba::ModelSpec spec = amoeba::LoadSpec(argv[1]).value();
  for (int i = 4; i < argc; ++i) {
    const std::pair<std::string, std::string> sizes =
        absl::StrSplit(argv[i], 'x');
    const amoeba::Team::Options team = {std::stoi(sizes.first),
                                        std::stoi(sizes.second)};
    const absl::Status divides =
        amoeba::Divisions(spec).Check(team.tensor_size, team.stages);
    CHECK(divides.ok()) << divides;
    amoeba::Serve(spec, argv[2], std::stoi(argv[3]), team);
  }
}
