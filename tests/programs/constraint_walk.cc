// Usage: constraint_walk MODEL_FOLDER < REQUESTS
//
// Writes replies at random within their masks, as a model with no sense would.
// A request is a line of JSON:
//
//   {"schema": ..., "regex": ..., "grammar": ..., "tools": [...],
//    "must_call": ..., "template": SOURCE, "in_reasoning": ..., "walks": N}
//
// Its answer is a line with an "error", or with the "replies" that ended.
#include <algorithm>
#include <iostream>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "coordinator/constraint/compiler.h"
#include "coordinator/text/reply/reply_parser.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {
namespace {

constexpr int kMaxTokens = 1500;
constexpr int kMostIds = 1 << 18;

class Walker {
 public:
  explicit Walker(const TextModel& text) {
    for (int32_t id = 0; id < kMostIds; ++id)
      vocabulary_.bytes.push_back(text.tokenizer->TokenBytes(id));
    while (vocabulary_.bytes.back().empty()) vocabulary_.bytes.pop_back();
    vocabulary_.end_tokens = text.eos_tokens;
    for (int32_t id = 0; id < std::ssize(vocabulary_.bytes); ++id) {
      if (vocabulary_.bytes[id].size() == 1)
        by_byte_[vocabulary_.bytes[id][0]] = id;
    }
  }

  absl::StatusOr<OrderedJson> Answer(const OrderedJson& request) {
    const std::string source = request.value("template", "");
    ReplyForm form = {.must_call = request.value("must_call", false),
                      .format = ReplyFormat::OfTemplate(source),
                      .in_reasoning = request.value("in_reasoning", false)};
    if (request.contains("schema"))
      form.answer = {
          AnswerForm::Kind::kSchema, {request["schema"].dump()}, "schema"};
    for (const auto& [kind, field] :
         {std::pair(AnswerForm::Kind::kRegex, "regex"),
          {AnswerForm::Kind::kGrammar, "grammar"}}) {
      if (request.contains(field))
        form.answer = {kind, {request[field].get<std::string>()}, field};
    }
    const OrderedJson tools = request.value("tools", OrderedJson::array());
    for (const OrderedJson& tool : tools) {
      form.tools.push_back({tool["function"]["name"],
                            tool["function"]["parameters"].dump(),
                            /*strict=*/true, "tools"});
    }
    closers_ = request.value("closers", std::vector<std::string>());
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Guide> guide,
                          compiler_->Make(form, allowance_, [] {}));
    OrderedJson answer = {{"replies", OrderedJson::array()}};
    const std::string tools_json = tools.empty() ? "" : tools.dump();
    random_.seed(1);  // NOLINT(bugprone-random-generator-seed)
    for (int walk = 0; walk < request.value("walks", 1); ++walk) {
      ABSL_ASSIGN_OR_RETURN(const std::optional<std::string> text,
                            Walk(*guide->NewConstraint()));
      if (!text) continue;
      Reply reply;
      const auto parser = ReplyParser::Create(
          form.format, form.in_reasoning ? form.format.reasoning_open : "",
          tools_json);
      // Free text may be no UTF-8, which the server mends likewise.
      const std::string mended = ToValidUtf8(*text);
      parser->Push(mended, reply);
      parser->Finish(reply);
      OrderedJson calls = OrderedJson::array();
      for (const auto& [name, arguments] : reply.tool_calls)
        calls.push_back({{"name", name}, {"arguments", arguments}});
      answer["replies"].push_back(
          {{"text", mended}, {"content", reply.content}, {"calls", calls}});
    }
    return answer;
  }

 private:
  absl::StatusOr<TokenMask> AwaitMask(Constraint& constraint,
                                      const std::vector<int32_t>& output) {
    for (;; absl::SleepFor(absl::Microseconds(100))) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<TokenMask> masks,
                            constraint.Masks(output, {}));
      if (!masks.empty()) return masks[0];
    }
  }

  absl::StatusOr<std::optional<std::string>> Walk(Constraint& constraint) {
    std::vector<int32_t> output;
    std::string text;
    std::string_view closer;
    while (output.size() < kMaxTokens) {
      ABSL_ASSIGN_OR_RETURN(const TokenMask mask,
                            AwaitMask(constraint, output));
      if (closer.empty() && Allows(mask, vocabulary_.end_tokens[0]) &&
          random_() % 4 == 0)
        return text;
      if (closer.empty() && !closers_.empty() && random_() % 6 == 0)
        closer = closers_[random_() % closers_.size()];
      if (!closer.empty() && !Allows(mask, by_byte_[closer[0]])) closer = {};
      const int32_t token =
          closer.empty() ? Choose(mask, output.size())
                         : by_byte_[std::exchange(closer, closer.substr(1))[0]];
      if (token == vocabulary_.end_tokens[0]) return text;
      text += vocabulary_.bytes[output.emplace_back(token)];
    }
    return std::nullopt;
  }

  // Left to itself, it would hardly ever close a string, or escape anything.
  int32_t Choose(const TokenMask& mask, size_t length) {
    std::string liked = length > 150 ? "\"]}\"]}," : "\",\\]}{[:-.\t\xC3";
    std::ranges::shuffle(liked, random_);
    for (const char byte : liked.substr(0, length > 150 ? 4 : 2)) {
      if (by_byte_.contains(byte) && Allows(mask, by_byte_[byte]))
        return by_byte_[byte];
    }
    std::vector<int32_t> allowed;
    for (int32_t id = 0; id < std::ssize(vocabulary_.bytes); ++id) {
      if (Allows(mask, id)) allowed.push_back(id);
    }
    return allowed[random_() % allowed.size()];
  }

  GrammarVocabulary vocabulary_;
  std::map<char, int32_t> by_byte_;
  std::vector<std::string> closers_;  // Tags that end free text.
  Allowance allowance_{int64_t{512} << 20};
  std::unique_ptr<GuideMaker> compiler_ =
      MakeGrammarCompiler([this] { return vocabulary_; });
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
};

}  // namespace
}  // namespace amoeba

int main(int /*argc*/, char** argv) {
  using amoeba::OrderedJson;
  amoeba::Walker walker(amoeba::LoadTextModel(argv[1]).value());
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<OrderedJson> answer =
        walker.Answer(OrderedJson::parse(line));
    std::cout << answer
                     .value_or(
                         OrderedJson{{"error", answer.status().message()}})
                     .dump()
              << '\n'
              << std::flush;
  }
}
