#ifndef AMOEBA_CLIENT_COMMAND_CALIBRATION_H_
#define AMOEBA_CLIENT_COMMAND_CALIBRATION_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "cache/store/store_writer.h"
#include "client/command/launch_plan.h"

namespace amoeba::client {

// Reads the text that `options.calibration` names. Running the result serves
// `model` privately on the CPU, and has it read that text.
absl::StatusOr<Calibration> PlanCalibration(const std::filesystem::path& model,
                                            LaunchOptions options);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_CALIBRATION_H_
