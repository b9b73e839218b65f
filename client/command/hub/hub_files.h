// Which of a hub repository's files hold the weights that a user asked for.
#ifndef AMOEBA_CLIENT_COMMAND_HUB_HUB_FILES_H_
#define AMOEBA_CLIENT_COMMAND_HUB_HUB_FILES_H_

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace amoeba::client {

// Every name that these return is safe as an argument of `hf` and as a path in
// its cache.

// The files that an index lists, all of which must end with `extension`.
absl::StatusOr<std::set<std::string>> ShardsIn(
    const std::filesystem::path& index, std::string_view extension);

// The parts of the one GGUF model in `listing` that has `tag`, such as
// "Q4_K_M", among the words of its name. Every model has the empty tag. A whole
// name wins, and a draft model or another side file loses.
// `repository` starts the messages.
absl::StatusOr<std::set<std::string>> ChooseGguf(
    std::string_view repository, const std::set<std::string>& listing,
    std::string_view tag);

// Whether none of a model's `parts` is missing, by their names.
bool IsWholeGguf(const std::set<std::string>& parts);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_HUB_HUB_FILES_H_
