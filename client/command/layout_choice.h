#ifndef AMOEBA_CLIENT_COMMAND_LAYOUT_CHOICE_H_
#define AMOEBA_CLIENT_COMMAND_LAYOUT_CHOICE_H_

#include <vector>

#include "client/command/child.h"
#include "client/command/launch_plan.h"

namespace amoeba::client {

// With both sizes 1, workers share only the experts.
struct Layout {
  int tensor_size = 1;
  int stages = 1;

  int team_size() const { return tensor_size * stages; }
};

// The one that `options` names.
Layout GivenLayout(const LaunchOptions& options);

// That, if it names one. Otherwise it is the one in which `workers` would
// answer one stream soonest, by an estimate that measures nothing and so is the
// same at every start. Where others may join, it is expert parallelism, which
// takes any number of workers.
Layout ChooseLayout(const LaunchOptions& options,
                    const std::vector<Child::Options>& workers, bool on_gpus);

void AddLayoutFlags(Child::Options& child, const Layout& layout);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_LAYOUT_CHOICE_H_
