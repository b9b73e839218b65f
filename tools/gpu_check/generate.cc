// A gRPC client for the checks, whose Python has none. Continues the lines of
// token ids on standard input, by seeded sampling, and prints a line of JSON
// for each part of the stream as it comes. With --greedy, it asks for no
// digests either, which would take time.
//
// Usage: generate ADDRESS NEW_TOKENS [--greedy]

#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/client.h"

int main(int argc, char** argv) {
  namespace client = amoeba::client;
  int new_tokens = 0;
  const bool greedy = argc == 4 && std::string(argv[3]) == "--greedy";
  if ((argc != 3 && !greedy) || !absl::SimpleAtoi(argv[2], &new_tokens)) {
    std::cerr << "usage: generate ADDRESS NEW_TOKENS [--greedy]\n";
    return 2;
  }
  std::vector<client::Prompt> prompts;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream ids(line);
    prompts.emplace_back(
        std::vector<int32_t>(std::istream_iterator<int32_t>(ids), {}));
  }
  const absl::Status status = client::Client(argv[1]).GenerateStream(
      prompts,
      {.max_new_tokens = new_tokens,
       .temperature = greedy ? 0.0f : 1.0f,
       .seed = 7,
       .ignore_eos = true,
       .logits_digests = !greedy},
      [](const client::Generation& part) {
        std::cout
            << absl::StreamFormat(
                   R"({"prompt": %d, "tokens": [%s], "digests": [%s], "first_token_seconds": %g, "decode_rate": %g})",
                   part.prompt_index, absl::StrJoin(part.token_ids, ","),
                   absl::StrJoin(part.logits_digests, ","),
                   part.usage.seconds_to_first_token,
                   part.usage.decode_tokens_per_second)
            << '\n'
            << std::flush;
        return true;
      });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
