// POST /v1/completions.
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "coordinator/api/common_fields.h"
#include "coordinator/api/foreign_fields.h"
#include "coordinator/openai/openai.h"
#include "coordinator/openai/routes.h"

namespace amoeba {
namespace {

constexpr int kDefaultMaxTokens = 16;

// A prompt as it is sent back.
struct Echo {
  std::string text;
  int length = 0;  // In characters.
  // Only with log-probabilities: the token that has none, and where each of the
  // prompt's tokens starts in the text.
  TokenScore first;
  std::vector<int> offsets;
};

// The text lacks what the tokenizer has added: a BOS, or a space before a word.
std::vector<int> FindOffsets(const Tokenizer& tokenizer,
                             std::span<const int32_t> ids,
                             std::string_view text) {
  const auto detokenizer =
      tokenizer.NewDetokenizer({}, /*skip_special_tokens=*/false);
  std::vector<int> offsets;
  int offset = 0;
  for (const int32_t id : ids) {
    offsets.push_back(offset);
    const std::string decoded = detokenizer->Push(id);
    std::string_view piece = decoded;
    if (!text.starts_with(piece)) absl::ConsumePrefix(&piece, " ");
    if (absl::ConsumePrefix(&text, piece)) offset += CountCharacters(piece);
  }
  return offsets;
}

absl::StatusOr<Echo> MakeEcho(const Prompt& prompt,
                              const GenerationParams& params,
                              const Engine& engine) {
  const Tokenizer* tokenizer = engine.builder().tokenizer();
  Echo echo;
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    echo.text = *text;
  } else if (tokenizer != nullptr) {
    echo.text = Decode(*tokenizer, std::get<std::vector<int32_t>>(prompt),
                       params.skip_special_tokens);
  }
  echo.length = CountCharacters(echo.text);
  if (!params.sampling.logprobs) return echo;

  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> ids,
                        engine.builder().encoder().Tokenize(
                            prompt, params.add_special_tokens.value_or(true),
                            engine.max_seq_length()));
  if (ids.empty()) return echo;  // The engine will refuse it.
  echo.first.id = ids.front();
  echo.offsets.resize(ids.size());
  if (tokenizer != nullptr) {
    echo.first.bytes = tokenizer->TokenBytes(ids.front());
    echo.offsets = FindOffsets(*tokenizer, ids, echo.text);
  }
  return echo;
}

std::string SpellId(const TokenScore& token) {
  return absl::StrCat("token_id:", token.id);
}

// Tokens are keys here, so those without text must still differ, and so must
// those that are only a part of a character.
std::string Spell(const TokenScore& token) {
  if (token.bytes.empty()) return SpellId(token);
  if (ToValidUtf8(token.bytes) == token.bytes) return token.bytes;
  std::string text = "bytes:";
  for (const unsigned char byte : token.bytes) {
    const bool is_plain = absl::ascii_isprint(byte) && byte != '\\';
    text += is_plain ? absl::StrFormat("%c", byte)
                     : absl::StrFormat("\\x%02x", byte);
  }
  return text;
}

// The API's four parallel lists.
class LogprobLists {
 public:
  explicit LogprobLists(bool as_ids) : spell_(as_ids ? SpellId : Spell) {}

  void AddUnscored(const TokenScore& token) {
    Append(token, nullptr, nullptr, 0);
  }

  void Add(const ScoredToken& scored, int offset) {
    // Of tokens that are spelled alike, the chosen one keeps the spelling, or
    // else the likeliest.
    const std::string chosen = spell_(scored.token);
    OrderedJson top = OrderedJson::object();
    for (const TokenScore& other : scored.alternatives) {
      const std::string key = spell_(other);
      const bool is_taken =
          other.id != scored.token.id && (key == chosen || top.contains(key));
      top.emplace(is_taken ? SpellId(other) : key,
                  FiniteLogprob(other.logprob));
    }
    const float logprob = FiniteLogprob(scored.token.logprob);
    top.emplace(chosen, logprob);
    Append(scored.token, logprob, std::move(top), offset);
  }

  OrderedJson Take() && { return std::move(lists_); }

 private:
  void Append(const TokenScore& token, OrderedJson logprob, OrderedJson top,
              int offset) {
    lists_["tokens"].push_back(spell_(token));
    lists_["token_logprobs"].push_back(std::move(logprob));
    lists_["top_logprobs"].push_back(std::move(top));
    lists_["text_offset"].push_back(offset);
  }

  std::string (*spell_)(const TokenScore&);
  OrderedJson lists_ = {{"tokens", OrderedJson::array()},
                        {"token_logprobs", OrderedJson::array()},
                        {"top_logprobs", OrderedJson::array()},
                        {"text_offset", OrderedJson::array()}};
};

class CompletionWriter final : public OpenAiWriter {
 public:
  CompletionWriter(const Field& request, const ServedModel& model,
                   const GenerationCall& call)
      : OpenAiWriter({"cmpl-", "text_completion", "text_completion"}, request,
                     model, call.params.choices),
        has_logprobs_(call.params.sampling.logprobs.has_value()),
        echoes_(call.prompts.size()),
        echoed_(call.prompts.size() * call.params.choices) {}

  void SetEcho(size_t prompt, Echo echo) { echoes_[prompt] = std::move(echo); }

 private:
  void Fill(const Generation& part, bool /*streamed*/,
            OrderedJson& choice) override {
    const Echo& echo = echoes_[part.prompt_index / choices_per_prompt()];
    int& echoed = echoed_[part.prompt_index];
    const bool is_first = echoed == 0;
    if (is_first) echoed = 1;
    choice["text"] = is_first ? echo.text + part.text : part.text;
    if (!has_logprobs_) return;

    LogprobLists lists(tokens_as_ids());
    if (!echo.offsets.empty()) {
      if (is_first) lists.AddUnscored(echo.first);
      for (const ScoredToken& token : part.prompt_logprobs) {
        lists.Add(token, echo.offsets.at(echoed++));
      }
    }
    for (const ScoredToken& token : part.logprobs) {
      lists.Add(token, echo.length + token.text_offset);
    }
    choice["logprobs"] = std::move(lists).Take();
  }

  const bool has_logprobs_;
  std::vector<Echo> echoes_;  // By prompt. Empty ones, unless they are wanted.
  std::vector<int> echoed_;   // By choice: the prompt's tokens sent so far.
};

}  // namespace

absl::StatusOr<GenerationCall> ReadCompletion(RequestBody& body,
                                              const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  GenerationCall call = ReadOpenAiCall(request, model, /*least_new_tokens=*/0);
  GenerationParams& params = call.params;
  call.prompts = ReadPrompts(request["prompt"]);
  params.usual_new_tokens = kDefaultMaxTokens;
  params.sampling.logprobs = request["logprobs"].Integer(0, kMaxTopLogprobs);
  const bool echo = request["echo"].Flag().value_or(false);
  params.prompt_logprobs |= echo && params.sampling.logprobs;
  auto writer = std::make_unique<CompletionWriter>(request, model, call);
  RefuseForeignFields(request);
  ABSL_RETURN_IF_ERROR(body.Check());

  for (size_t i = 0; echo && i < call.prompts.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(Echo made,
                          MakeEcho(call.prompts[i], params, model.engine));
    writer->SetEcho(i, std::move(made));
  }
  call.writer = std::move(writer);
  return call;
}

}  // namespace amoeba
