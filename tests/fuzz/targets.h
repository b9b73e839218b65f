// What the fuzzer feeds. Each returns whether the parser accepted the input,
// goes on to use what it accepted, and CHECKs what must hold of the result.
#ifndef AMOEBA_TESTS_FUZZ_TARGETS_H_
#define AMOEBA_TESTS_FUZZ_TARGETS_H_

#include <map>
#include <string>
#include <string_view>

namespace amoeba::fuzz {

// The `Sections` of these two are the files of a model's folder.
bool Checkpoint(std::string_view input);
bool TokenizerFiles(std::string_view input);

bool Pickle(std::string_view input);
bool RoutingTrace(std::string_view input);

// `Sections`: "template" and "variables".
bool ChatTemplate(std::string_view input);
// `Sections`: "template", "tools" and the model's "reply".
bool ModelReply(std::string_view input);
// `Sections`: "route", "body" and the model's "reply".
bool HttpRequestBody(std::string_view input);

using Target = bool (*)(std::string_view);

// By the name of a folder of seeds.
inline Target TargetNamed(const std::string& name) {
  return std::map<std::string, Target>{
      {"gguf", Checkpoint},          {"safetensors", Checkpoint},
      {"torch", Checkpoint},         {"pickle", Pickle},
      {"tokenizer", TokenizerFiles}, {"trace", RoutingTrace},
      {"jinja", ChatTemplate},       {"reply", ModelReply},
      {"request", HttpRequestBody}}
      .at(name);
}

}  // namespace amoeba::fuzz

#endif  // AMOEBA_TESTS_FUZZ_TARGETS_H_
