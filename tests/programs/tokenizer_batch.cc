// Loads the tokenizer of MODEL once and answers one JSON line for each that it
// reads, so that tests can compare many texts with other tokenizers.
//
//   {"text": "..."}                gives {"ids": [...], "with_special": [...]}
//   {"ids": [...], "skip": false}  gives {"text": "..."}
//   {}                             gives the rest of the TextModel

#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "base/json.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {
namespace {

absl::StatusOr<Json> Answer(const TextModel& model, const Json& request) {
  const Tokenizer& tokenizer = *model.tokenizer;
  Json reply;
  if (request.contains("text")) {
    const std::string text = request.at("text");
    ABSL_ASSIGN_OR_RETURN(reply["ids"], tokenizer.Encode(text, false));
    ABSL_ASSIGN_OR_RETURN(reply["with_special"], tokenizer.Encode(text, true));
  } else if (request.contains("ids")) {
    const auto detokenizer = tokenizer.NewDetokenizer({}, request.at("skip"));
    std::string text;
    for (const Json& id : request.at("ids")) text += detokenizer->Push(id);
    reply["text"] = text + detokenizer->Flush();
  } else {
    reply["chat_templates"] = model.chat_templates;
    reply["special_tokens"] = model.special_tokens;
    reply["eos_tokens"] = model.eos_tokens;
  }
  return reply;
}

absl::Status Serve(const char* path) {
  ABSL_ASSIGN_OR_RETURN(const TextModel model, LoadTextModel(path));
  for (std::string line; std::getline(std::cin, line);) {
    ABSL_ASSIGN_OR_RETURN(const Json request, ParseJson(line, "the request"));
    ABSL_ASSIGN_OR_RETURN(const Json reply, Answer(model, request));
    std::cout << reply.dump() << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? amoeba::Serve(argv[1])
                : absl::InvalidArgumentError("usage: tokenizer_batch MODEL");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
