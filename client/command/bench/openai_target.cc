#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "client/command/bench/http_client.h"
#include "client/command/bench/target.h"

namespace amoeba::client::bench {
namespace {

constexpr size_t kMaxEventBytes = size_t{16} << 20;

// The value at a JSON pointer, or null.
Json At(const Json& json, const char* path) {
  const Json::json_pointer pointer(path);
  return json.contains(pointer) ? json[pointer] : Json();
}

// Reads the server-sent events of one completion, each of which is one line.
class EventReader {
 public:
  explicit EventReader(absl::FunctionRef<void()> on_token)
      : on_token_(on_token) {}

  absl::Status Push(std::string_view bytes) {
    for (size_t end = 0; (end = bytes.find('\n')) != bytes.npos;
         bytes.remove_prefix(end + 1)) {
      line_ += bytes.substr(0, end);
      ABSL_RETURN_IF_ERROR(ReadLine(std::exchange(line_, "")));
    }
    line_ += bytes;
    if (line_.size() <= kMaxEventBytes) return absl::OkStatus();
    return absl::OutOfRangeError(
        absl::StrCat("an event has more than ", kMaxEventBytes, " bytes"));
  }

  absl::StatusOr<TokenCounts> Finish() const {
    if (!finished_) {
      return absl::DataLossError("the stream ended without a finish_reason");
    }
    return usage_.value_or(TokenCounts{.output = pieces_});
  }

 private:
  absl::Status ReadLine(std::string_view line) {
    if (!absl::ConsumePrefix(&line, "data:") ||
        absl::StripAsciiWhitespace(line) == "[DONE]") {
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(const Json event, ParseJson(line, "an event"));
    if (const Json error = At(event, "/error"); !error.is_null()) {
      return absl::UnknownError("the stream failed: " + error.dump());
    }
    // A chat's first event names only the role, and may precede the prefill.
    for (const char* path :
         {"/choices/0/text", "/choices/0/delta/content",
          "/choices/0/delta/reasoning", "/choices/0/delta/reasoning_content"}) {
      if (const Json text = At(event, path);
          !text.is_string() || text.get_ref<const std::string&>().empty()) {
        continue;
      }
      on_token_();
      ++pieces_;
      break;
    }
    finished_ |= At(event, "/choices/0/finish_reason").is_string();
    const Json prompt = At(event, "/usage/prompt_tokens");
    const Json output = At(event, "/usage/completion_tokens");
    if (prompt.is_number_unsigned() && output.is_number_unsigned()) {
      usage_ = {prompt.get<uint32_t>(), output.get<uint32_t>()};
    }
    return absl::OkStatus();
  }

  absl::FunctionRef<void()> on_token_;
  std::string line_;
  int64_t pieces_ = 0;
  std::optional<TokenCounts> usage_;
  bool finished_ = false;
};

class OpenAiTarget final : public Target {
 public:
  OpenAiTarget(std::unique_ptr<HttpClient> http, std::string model)
      : http_(std::move(http)), model_(std::move(model)) {}

  std::string model() const override { return model_; }

  absl::StatusOr<TokenCounts> Generate(
      const Request& request, absl::FunctionRef<void()> on_token) override {
    Json body = {{"model", model_},
                 {"max_tokens", request.max_new_tokens},
                 {"temperature", 0},
                 {"stream", true},
                 {"stream_options", {{"include_usage", true}}}};
    // Not OpenAI's own, so some servers refuse it.
    if (request.ignore_eos) body["ignore_eos"] = true;
    const auto* chat = std::get_if<Chat>(&request.prompt);
    if (chat != nullptr) {
      for (const ChatMessage& message : chat->messages) {
        body["messages"].push_back(
            {{"role", message.role}, {"content", *message.content}});
      }
    } else if (const auto* text = std::get_if<std::string>(&request.prompt)) {
      body["prompt"] = *text;
    } else {
      body["prompt"] = std::get<std::vector<int32_t>>(request.prompt);
    }
    EventReader reader(on_token);
    ABSL_RETURN_IF_ERROR(http_->PostJson(
        chat != nullptr ? "/v1/chat/completions" : "/v1/completions",
        body.dump(-1, ' ', false, Json::error_handler_t::replace),
        [&](std::string_view bytes) { return reader.Push(bytes); }));
    return reader.Finish();
  }

  // From lines such as: amoeba_cache_hits_total{tier="host",worker="0"} 12
  CacheCounters ReadCacheCounters() override {
    CacheCounters counters;
    const std::string metrics = http_->Get("/metrics").value_or("");
    for (const std::string_view line : absl::StrSplit(metrics, '\n')) {
      const bool hits = line.starts_with("amoeba_cache_hits_total{");
      double count = 0;
      if ((!hits && !line.starts_with("amoeba_cache_misses_total{")) ||
          !absl::SimpleAtod(line.substr(line.rfind(' ') + 1), &count)) {
        continue;
      }
      const bool device = line.find("tier=\"device\"") != line.npos;
      CacheUses& uses = counters[device ? "device" : "host"];
      (hits ? uses.hits : uses.misses) += static_cast<int64_t>(count);
    }
    return counters;
  }

 private:
  const std::unique_ptr<HttpClient> http_;
  const std::string model_;
};

absl::StatusOr<std::string> FirstModel(HttpClient& http) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, http.Get("/v1/models"));
  ABSL_ASSIGN_OR_RETURN(const Json models, ParseJson(text, "/v1/models"));
  const Json id = At(models, "/data/0/id");
  if (id.is_string()) return id.get<std::string>();
  return absl::NotFoundError(
      "/v1/models lists no model. Name one with --model.");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> ConnectOverHttp(
    const Options& options) {
  // OpenAI's clients are given the address with /v1, and others without.
  const std::string_view base_url =
      absl::StripSuffix(absl::StripSuffix(options.server, "/"), "/v1");
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<HttpClient> http,
      HttpClient::Create(base_url, options.api_key, options.tls_ca));
  std::string model = options.model;
  if (model.empty()) {
    ABSL_ASSIGN_OR_RETURN(model, FirstModel(*http));
  }
  return std::make_unique<OpenAiTarget>(std::move(http), std::move(model));
}

}  // namespace amoeba::client::bench
