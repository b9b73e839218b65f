// HTTP bodies, as far as the sequences that the scheduler would get.
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "coordinator/anthropic/messages.h"
#include "coordinator/openai/openai.h"
#include "coordinator/openai/routes.h"
#include "glog/logging.h"
#include "tests/fuzz/sections.h"
#include "tests/fuzz/targets.h"

namespace amoeba::fuzz {
namespace {

constexpr int kContext = 512;

constexpr std::string_view kTextFiles = R"(
==> tokenizer.json <==
{"model": {"type": "BPE", "vocab": {"?": 0, "a": 1, "b": 2, "ab": 3},
           "merges": ["a b"], "unk_token": "?"}}
==> chat_template.jinja <==
{{ tools | tojson }}{% for turn in messages %}{{ turn.role }}{{ turn.content }}
{%- for call in turn.tool_calls %}<tool_call>{{ call | tojson }}{% endfor %}
{%- endfor %}{% if enable_thinking %}<think>{% endif %})";

const ServedModel& Model() {
  static const ServedModel* const model = [] {
    TextModel text = LoadTextModel(Sections(kTextFiles).WriteFolder()).value();
    const ChatFormat format(text);
    ModelSpec spec;
    spec.vocab_size = 4;
    const auto* engine =
        new Engine(spec, RequestBuilder(spec, std::move(text), format), {});
    return new ServedModel{*engine, "model", "", 0};
  }();
  return *model;
}

// Returns the JSON that would be sent.
absl::StatusOr<std::vector<std::string>> Answer(const Sections& sections) {
  ABSL_ASSIGN_OR_RETURN(const auto body, RequestBody::Parse(sections["body"]));
  const std::string_view route = sections["route"];
  if (route == "tokenize") {
    ABSL_ASSIGN_OR_RETURN(std::string reply, AnswerTokenize(*body, Model()));
    return std::vector{std::move(reply)};
  }
  const auto read = route == "chat"        ? ReadChatCompletion
                    : route == "generate"  ? ReadGenerate
                    : route == "responses" ? ReadResponse
                    : route == "messages"  ? ReadMessages
                                           : ReadCompletion;
  ABSL_ASSIGN_OR_RETURN(const GenerationCall call, read(*body, Model()));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<SequenceRequest> requests,
      Model().engine.builder().Build(call.prompts, call.params, kContext));
  for (const SequenceRequest& request : requests) {
    CHECK(!request.prompt.empty() && request.prompt.size() <= kContext);
    for (const int32_t token : request.prompt) CHECK(token >= 0 && token < 4);
  }
  const std::vector<Generation> results = {
      {.text = ToValidUtf8(sections["reply"]),
       .finish = FinishReason::kLength}};
  if (!call.stream) return std::vector{call.writer->Whole(results)};
  std::string events = call.writer->FirstEvents();
  events += call.writer->Events(results[0]);
  events += call.writer->LastEvents();
  std::vector<std::string> data;
  for (std::string_view line : absl::StrSplit(events, '\n')) {
    if (absl::ConsumePrefix(&line, "data: ") && line != "[DONE]")
      data.emplace_back(line);
  }
  return data;
}

}  // namespace

bool HttpRequestBody(std::string_view input) {
  const auto answer = Answer(Sections(input));
  for (const std::string& json :
       answer.ok() ? *answer : std::vector{ErrorJson(answer.status())}) {
    CHECK(Json::accept(json)) << json;
  }
  return answer.ok();
}

}  // namespace amoeba::fuzz
