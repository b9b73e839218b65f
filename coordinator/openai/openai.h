// What the routes of the OpenAI API have in common.
#ifndef AMOEBA_COORDINATOR_OPENAI_OPENAI_H_
#define AMOEBA_COORDINATOR_OPENAI_OPENAI_H_

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "coordinator/openai/routes.h"

namespace amoeba {

std::string ModelJson(const ServedModel& model);
std::string ModelListJson(const ServedModel& model);

// Reads all that both kinds of completion take. See `ReadSampling`.
GenerationCall ReadOpenAiCall(const Field& request, const ServedModel& model,
                              int least_new_tokens);

const char* FinishName(FinishReason reason);
// JSON has no infinity.
float FiniteLogprob(float logprob);

// Puts the choices of either kind of completion into their envelope.
class OpenAiWriter : public ReplyWriter {
 public:
  // The names that tell the kinds apart.
  struct Kind {
    std::string_view id_prefix;
    std::string_view whole;
    std::string_view chunk;
    bool has_one_prompt = false;
  };

  // Reads the members of `request` that shape the reply.
  OpenAiWriter(Kind kind, const Field& request, const ServedModel& model,
               int choices);

  std::string Events(const Generation& part) final;
  std::string LastEvents() final;
  std::string Whole(std::span<const Generation> results) final;

 protected:
  // Adds the members of its kind to `choice`. The parts of one choice come in
  // order; unless `streamed`, there is only one.
  virtual void Fill(const Generation& part, bool streamed,
                    nlohmann::ordered_json& choice) = 0;

  int choices_per_prompt() const { return choices_; }
  // Whether tokens are to be spelled as their ids.
  bool tokens_as_ids() const { return tokens_as_ids_; }

 private:
  nlohmann::ordered_json Choice(const Generation& part, bool streamed);
  nlohmann::ordered_json Envelope(std::string_view object) const;
  nlohmann::ordered_json UsageJson() const;

  const Kind kind_;
  const ServedModel& model_;
  const int choices_;
  const std::string id_;
  const int64_t created_;
  bool include_usage_ = false;
  bool return_token_ids_ = false;
  bool tokens_as_ids_ = false;
  bool has_prompt_logprobs_ = false;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_OPENAI_OPENAI_H_
