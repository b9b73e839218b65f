#include "coordinator/serving/engine.h"

#include <cmath>
#include <deque>
#include <fstream>
#include <random>
#include <string>
#include <thread>

#include "coordinator/generation/stop_matcher.h"
#include "coordinator/testing/fake_worker.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

constexpr int32_t kBos = '^';
constexpr int32_t kEos = '$';
constexpr int32_t kOtherEos = '#';

// A token is a byte. After a context, the text starts with "+".
class ByteTokenizer : public Tokenizer {
 public:
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text,
                                              bool add_bos) const override {
    std::vector<int32_t> tokens(text.begin(), text.end());
    if (add_bos) tokens.insert(tokens.begin(), kBos);
    return tokens;
  }

  std::unique_ptr<Detokenizer> NewDetokenizer(std::span<const int32_t> context,
                                              bool) const override {
    struct Bytes : Detokenizer {
      std::string Push(int32_t token) override {
        return std::exchange(lead, "") + static_cast<char>(token);
      }
      std::string Flush() override { return ""; }
      std::string lead;
    };
    auto bytes = std::make_unique<Bytes>();
    if (!context.empty()) bytes->lead = "+";
    return bytes;
  }

  std::string TokenBytes(int32_t token) const override {
    return {static_cast<char>(token)};
  }
};

RequestBuilder Builder(std::map<std::string, std::string> templates = {}) {
  ModelSpec spec = FakeWorker::Spec();
  spec.eos_tokens = {kOtherEos};
  TextModel text = {.tokenizer = std::make_unique<ByteTokenizer>(),
                    .chat_templates = std::move(templates),
                    .special_tokens = {{"bos_token", "^"}},
                    .eos_tokens = {kEos}};
  ChatFormat format(text);
  return {spec, std::move(text), std::move(format)};
}

// The tokens of any source text and of the prompt as text, or the error.
std::string Prepare(const RequestBuilder& builder, const Prompt& prompt,
                    const GenerationParams& params = {}) {
  const auto requests = builder.Build({&prompt, 1}, params, 64);
  if (!requests.ok()) return requests.status().ToString();
  const SequenceRequest& request = requests->front();
  return std::string(request.source.begin(), request.source.end())
      .append(request.prompt.begin(), request.prompt.end());
}

Chat Hi() { return {.messages = {{.role = "user", .content = "hi"}}}; }

TEST(RequestBuilder, GivesChatAndTextOneBosAndIdsNone) {
  const RequestBuilder builder =
      Builder({{"default",
                "{{ bos_token }}{{ messages[0].content }}"
                "{% if add_generation_prompt %}>{% endif %}"}});
  EXPECT_EQ(Prepare(builder, Hi()), "^hi>");
  EXPECT_EQ(Prepare(builder, "hi"), "^hi");
  EXPECT_EQ(Prepare(builder, std::vector<int32_t>{'h', 'i'}), "hi");
}

TEST(RequestBuilder, PassesToolsFieldsAndVariablesToTheRightTemplate) {
  const RequestBuilder builder =
      Builder({{"default", "{{ tools is none }}"},
               {"tool_use",
                "{{ tools[0].name }} {{ messages[1].content is none }} "
                "{{ messages[1].tool_calls[0] }} {{ mood }}"}});
  Chat chat = Hi();
  EXPECT_EQ(Prepare(builder, chat), "True");
  chat.messages.push_back(
      {.role = "assistant", .extra_json = R"({"tool_calls": [7]})"});
  chat.tools_json = R"([{"name": "saw"}])";
  chat.template_variables_json = R"({"mood": "calm"})";
  EXPECT_EQ(Prepare(builder, chat), "saw True 7 calm");
  chat.tools_json = "{}";
  EXPECT_THAT(Prepare(builder, chat),
              HasSubstr("tools_json must be a JSON array"));
  chat.tools_json = "[";
  EXPECT_THAT(Prepare(builder, chat),
              HasSubstr("tools_json is not valid JSON"));
}

TEST(RequestBuilder, KeepsATemplatesErrorsToChats) {
  const RequestBuilder broken = Builder({{"default", "\n{% if %}"}});
  EXPECT_EQ(Prepare(broken, "hi"), "^hi");
  EXPECT_THAT(Prepare(broken, Hi()), AllOf(HasSubstr("FAILED_PRECONDITION"),
                                           HasSubstr("template:2:")));
  EXPECT_THAT(
      Prepare(Builder({{"default", "{{ raise_exception('no') }}"}}), Hi()),
      AllOf(HasSubstr("INVALID_ARGUMENT"), HasSubstr("no")));
  EXPECT_THAT(Prepare(Builder(), Hi()), HasSubstr("has no chat template"));
}

TEST(ChatFormat, TakesAFileInPlaceOfEveryTemplate) {
  const std::string path = testing::TempDir() + "/chat.jinja";
  ChatFormat format(TextModel{.chat_templates = {{"tool_use", "own"}}});
  std::ofstream(path) << "{% if %}";
  EXPECT_THAT(format.Override(path).message(), HasSubstr(path));
  std::ofstream(path) << "\xEF\xBB\xBF"
                         "a\r\nb\r\n";
  ASSERT_TRUE(format.Override(path).ok());
  Chat chat = Hi();
  chat.tools_json = "[1]";
  EXPECT_EQ(format.Render(chat).value_or("error"), "a\nb");
}

TEST(RequestBuilder, RefusesAPromptThatLeavesNoRoomWithBothNumbers) {
  const RequestBuilder builder = Builder();
  const Prompt longest = std::vector<int32_t>(63, 'a');
  EXPECT_EQ(builder.Build({&longest, 1}, {.max_new_tokens = 9}, 64)
                ->front()
                .max_new_tokens,
            1);
  EXPECT_THAT(Prepare(builder, std::vector<int32_t>(64, 'a')),
              HasSubstr("has 64 tokens, but the limit is 64"));
  EXPECT_THAT(
      Prepare(builder, std::vector<int32_t>(64, 'a'), {.max_new_tokens = 0}),
      SizeIs(64));
  EXPECT_THAT(
      Prepare(builder, std::vector<int32_t>(65, 'a'), {.max_new_tokens = 0}),
      HasSubstr("has 65 tokens, but the limit is 64"));
}

TEST(RequestBuilder, NamesEachBadParameter) {
  const std::vector<std::pair<GenerationParams, std::string>> cases = {
      {{.max_new_tokens = -1}, "max_new_tokens is -1"},
      {{.sampling = {.temperature = NAN}}, "temperature is nan"},
      {{.sampling = {.temperature = INFINITY}}, "temperature is inf"},
      {{.sampling = {.top_k = -1}}, "top_k is -1"},
      {{.sampling = {.top_p = 0}}, "top_p is 0"},
      {{.sampling = {.min_p = 2}}, "min_p is 2"},
      {{.sampling = {.repetition_penalty = 0}}, "repetition_penalty is 0"},
      {{.sampling = {.presence_penalty = NAN}}, "presence_penalty is nan"},
      {{.sampling = {.frequency_penalty = -3}}, "frequency_penalty is -3"},
      {{.sampling = {.logprobs = 21}}, "logprobs is 21"},
      {{.stop_strings = {""}}, "has 0 bytes"},
      {{.stop_strings = std::vector<std::string>(33, "a")}, "33 stop_strings"},
      {{.stop_token_ids = {256}}, "stop_token_ids has the token 256"}};
  const RequestBuilder builder = Builder();
  for (const auto& [params, message] : cases) {
    EXPECT_THAT(Prepare(builder, "hi", params),
                AllOf(HasSubstr("INVALID_ARGUMENT"), HasSubstr(message)));
  }
  EXPECT_THAT(Prepare(builder, std::vector<int32_t>{-1}),
              HasSubstr("token -1"));
  EXPECT_THAT(Prepare(builder, std::vector<int32_t>{}), HasSubstr("is empty"));
  EXPECT_THAT(builder.Build({}, {}, 64).status().message(),
              HasSubstr("0 prompts"));
}

TEST(RequestBuilder, RefusesHugeInputBeforeTokenizingIt) {
  const RequestBuilder builder = Builder({{"default", "{{ 'a' * 1048577 }}"}});
  for (const Prompt& prompt :
       {Prompt(std::string(1048577, 'a')), Prompt(Hi())}) {
    EXPECT_THAT(Prepare(builder, prompt), HasSubstr("has 1048577 bytes"));
  }
  EXPECT_THAT(Prepare(builder, Chat{}), HasSubstr("has 0 messages"));
  EXPECT_THAT(Prepare(builder, Chat{std::vector<ChatMessage>(10001)}),
              HasSubstr("has 10001 messages"));
}

TEST(RequestBuilder, SeedsEachPromptUnlessTheRequestDoes) {
  const std::vector<Prompt> prompts = {"a", "a"};
  const auto unseeded = *Builder().Build(prompts, {}, 64);
  EXPECT_NE(unseeded[0].sampling.seed, unseeded[1].sampling.seed);
  EXPECT_EQ(Builder().Build(prompts, {.seed = 7}, 64)->at(1).sampling.seed, 7);
}

TEST(RequestBuilder, ServesOnlyIdsWithoutATokenizer) {
  const RequestBuilder builder(FakeWorker::Spec(), {}, ChatFormat({}));
  EXPECT_EQ(Prepare(builder, std::vector<int32_t>{'a'}), "a");
  EXPECT_THAT(Prepare(builder, "a"), HasSubstr("no tokenizer"));
}

RequestBuilder EncoderBuilder(TextModel text = {}) {
  text.tokenizer = std::make_unique<ByteTokenizer>();
  text.eos_tokens = {kEos};
  ChatFormat format(text);
  return {FakeWorker::Spec(FakeWorker::Model::kEncoderDecoder), std::move(text),
          std::move(format)};
}

TEST(RequestBuilder, GivesAnEncoderThePromptAndItsDecoderAContextOfItsOwn) {
  const RequestBuilder builder = EncoderBuilder();
  const Prompt longest = std::vector<int32_t>(64, 'a');
  const SequenceRequest request = builder.Build({&longest, 1}, {}, 64)->front();
  EXPECT_THAT(request.source, SizeIs(64));
  EXPECT_THAT(request.prompt, ElementsAre('>'));
  EXPECT_EQ(request.max_new_tokens, 63);
  EXPECT_THAT(Prepare(builder, std::vector<int32_t>(65, 'a')),
              HasSubstr("has 65 tokens, but the limit is 64"));
  EXPECT_THAT(Prepare(builder, "hi", {.prompt_logprobs = true}),
              HasSubstr("has no prompt_logprobs"));
  EXPECT_THAT(Prepare(builder, Hi()), HasSubstr("has no chat template"));
}

TEST(RequestBuilder, MarksBothLanguagesAndNamesOneThatIsWrong) {
  const std::map<std::string, int32_t> languages = {{"en", 'E'}, {"fr", 'F'}};
  const RequestBuilder builder = EncoderBuilder({.languages = languages});
  const GenerationParams both = {.source_language = "en",
                                 .target_language = "fr"};
  EXPECT_EQ(Prepare(builder, "hi", both), "Ehi$>F");
  EXPECT_EQ(Prepare(EncoderBuilder({.languages = languages,
                                    .language_follows_text = true}),
                    "hi", both),
            "hi$E>F");
  EXPECT_EQ(
      Prepare(builder, std::vector<int32_t>{'a'}, {.target_language = "en"}),
      "a>E");
  EXPECT_THAT(
      Prepare(builder, "hi", {.target_language = "fr"}),
      AllOf(HasSubstr("source_language is missing"), HasSubstr("en, fr")));
  EXPECT_THAT(Prepare(builder, "hi", {.source_language = "en"}),
              HasSubstr("target_language is missing"));
  EXPECT_THAT(Prepare(builder, "hi", {.source_language = "de"}),
              HasSubstr("source_language is \"de\""));
  EXPECT_THAT(Prepare(Builder(), "hi", both), HasSubstr("no language codes"));
}

TEST(StopMatcher, SendsExactlyWhatPrecedesTheFirstStop) {
  std::mt19937 random(1);
  const auto word = [&](int least, int most) {
    std::string text(Draw(random, least, most), 'a');
    for (char& c : text) c = static_cast<char>(Draw(random, 'a', 'c'));
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> stops = {word(2, 5), word(2, 5)};
    StopMatcher matcher(stops);
    std::string whole;
    std::string sent;
    size_t first = std::string::npos;
    for (int piece = 0; piece < 8 && first == std::string::npos; ++piece) {
      const std::string text = word(0, 3);
      whole += text;
      sent += matcher.Push(text);
      first = std::min(whole.find(stops[0]), whole.find(stops[1]));
      ASSERT_EQ(matcher.stopped(), first != std::string::npos);
      ASSERT_TRUE(matcher.stopped() || sent.size() + 4 >= whole.size());
    }
    ASSERT_EQ(sent + matcher.Flush(), whole.substr(0, first));
  }
}

// Runs a fake worker on the test's thread. Its samples spell out `script`.
class EngineTest : public testing::Test {
 protected:
  struct Link : WorkerLink {
    void Send(const Command& command) override { commands.push_back(command); }
    void Send(const Abort&) override {}
    std::deque<Command> commands;
  };

  EngineTest() {
    engine_.OnReport(id_, worker_.hello);
    Work();
  }

  // Answers this many commands, or all.
  void Work(int count = 1 << 20) {
    for (; count > 0 && !link_->commands.empty(); --count) {
      std::optional<Report> report = worker_.Handle(link_->commands.front());
      link_->commands.pop_front();
      if (!report) continue;
      if (auto* result = std::get_if<StepResult>(&*report);
          result != nullptr && !script_.empty()) {
        result->samples.back().token = static_cast<unsigned char>(script_[0]);
        script_.erase(0, 1);
      }
      engine_.OnReport(id_, *std::move(report));
    }
  }

  std::unique_ptr<Job> Submit(const Prompt& prompt, GenerationParams params) {
    return engine_.Submit({&prompt, 1}, std::move(params)).value();
  }

  Generation Generate(std::string script, GenerationParams params,
                      const Prompt& prompt = Hi()) {
    script_ = std::move(script);
    const std::unique_ptr<Job> job = Submit(prompt, std::move(params));
    Work();
    const std::vector<Generation> parts = job->Next({}).value();
    EXPECT_TRUE(job->done());
    return parts.at(0);
  }

  Engine engine_{FakeWorker::Spec(),
                 Builder({{"default", "chat"}}),
                 {.coordinator = {.build = "build",
                                  .max_batch_size = 2,
                                  .heartbeat_timeout = absl::Hours(1),
                                  .stall_timeout = absl::Hours(1),
                                  .connect_timeout = absl::Hours(1)},
                  .max_open_requests = 5,
                  .max_open_prompts = 4,
                  .max_open_prompt_tokens = 400,
                  .max_unread_tokens = 100}};
  std::shared_ptr<Link> link_ = std::make_shared<Link>();
  WorkerId id_ = engine_.Connect(link_);
  FakeWorker worker_;
  std::string script_;
};

TEST_F(EngineTest, CountsEveryKindOfEndTokenButLeavesItOutOfTheText) {
  for (const char* script : {"ab$", "ab#", "ab!"}) {
    const Generation result = Generate(script, {.stop_token_ids = {'!'}});
    EXPECT_EQ(result.text, "ab");
    EXPECT_THAT(result.token_ids, ElementsAre('a', 'b', script[2]));
    EXPECT_EQ(result.finish, FinishReason::kStop);
    EXPECT_EQ(result.usage.prompt_tokens, 4);
    EXPECT_EQ(result.usage.completion_tokens, 3);
    EXPECT_GT(result.usage.seconds_to_first_token, 0);
    EXPECT_GT(result.usage.decode_tokens_per_second, 0);
  }
  EXPECT_EQ(Generate("a$b", {.max_new_tokens = 3, .ignore_eos = true}).text,
            "a$b");
}

TEST_F(EngineTest, ContinuesTheTextOfARawPromptOnly) {
  EXPECT_EQ(Generate("a$", {}, "text").text, "+a");
  EXPECT_EQ(Generate("a$", {}, Hi()).text, "a");
}

TEST_F(EngineTest, SendsNoPartOfAStopStringAndEndsTheSequence) {
  script_ = "aENDbbbbbb";
  const std::unique_ptr<Job> job = Submit(Hi(), {.stop_strings = {"END"}});
  std::vector<std::string> texts;
  while (!job->done()) {
    Work(1);
    texts.push_back(job->Next({})->at(0).text);
  }
  EXPECT_THAT(texts, ElementsAre("a", "", "", ""));
  EXPECT_EQ(engine_.status().running_sequences, 0);
}

TEST_F(EngineTest, DropsWhatRanPastAStopStringBeforeItWasRead) {
  const Generation result = Generate("aENDbb$", {.stop_strings = {"END"}});
  EXPECT_EQ(result.text, "a");
  EXPECT_EQ(result.usage.completion_tokens, 4);
}

TEST_F(EngineTest, FlushesANearMissAtTheTokenLimit) {
  const Generation result =
      Generate("aEN", {.max_new_tokens = 3, .stop_strings = {"END"}});
  EXPECT_EQ(result.text, "aEN");
  EXPECT_EQ(result.finish, FinishReason::kLength);
}

TEST_F(EngineTest, EndsWithLengthWhenTheContextIsFull) {
  const Generation result =
      Generate("", {.max_new_tokens = 999, .ignore_eos = true},
               std::vector<int32_t>(255, 'a'));
  EXPECT_THAT(result.token_ids, SizeIs(1));
  EXPECT_EQ(result.finish, FinishReason::kLength);
}

TEST_F(EngineTest, ScoresAPromptWithoutGenerating) {
  const Generation result =
      Generate("", {.max_new_tokens = 0, .prompt_logprobs = true}, "hi");
  ASSERT_THAT(result.prompt_logprobs, SizeIs(2));
  EXPECT_EQ(result.prompt_logprobs[1].token.bytes, "i");
  EXPECT_THAT(result.token_ids, SizeIs(0));
  EXPECT_EQ(Generate("", {.max_new_tokens = 0}).finish, FinishReason::kLength);
}

TEST_F(EngineTest, CutsOffAReaderThatFallsBehindAndServesTheOthers) {
  const auto slow = Submit("a", {.ignore_eos = true});
  const auto quick = Submit("b", {.ignore_eos = true});
  while (!quick->done()) {
    Work(1);
    ASSERT_TRUE(quick->Next({}).ok());
  }
  EXPECT_THAT(slow->Next({})->at(0).token_ids, SizeIs(100));
  EXPECT_TRUE(absl::IsResourceExhausted(slow->Next({}).status()));
}

TEST_F(EngineTest, RefusesWhatTheQueueCannotHoldUntilJobsLeave) {
  for (const std::vector<Prompt>& prompts :
       {std::vector<Prompt>(3, "a"),
        std::vector<Prompt>{std::string(250, 'a')}}) {
    auto first = engine_.Submit(prompts, {});
    ASSERT_TRUE(first.ok());
    EXPECT_TRUE(
        absl::IsResourceExhausted(engine_.Submit(prompts, {}).status()));
    first->reset();
    EXPECT_TRUE(engine_.Submit(prompts, {}).ok());
  }
  EXPECT_EQ(engine_.status().workers[0].kv_pages_used, 0);
}

TEST_F(EngineTest, CountsARequestAsOpenUntilItsJobIsGone) {
  const std::vector<Prompt> prompts = {"a"};
  std::vector<std::unique_ptr<Job>> unread;
  for (int i = 0; i < 5; ++i) {
    unread.push_back(Submit("a", {.max_new_tokens = 0}));
  }
  EXPECT_THAT(engine_.Submit(prompts, {}).status().message(),
              HasSubstr("limit of 5 open requests"));
  unread.pop_back();
  EXPECT_TRUE(engine_.Submit(prompts, {}).ok());
  EXPECT_EQ(engine_.open_requests(), 4);
}

TEST_F(EngineTest, TellsWatchersAndOpenJobsOfAShutdown) {
  std::vector<ServerState> states;
  engine_.WatchState([&](ServerState state) { states.push_back(state); });
  const auto job = Submit("a", {});
  std::thread stopper([&] { engine_.Shutdown(); });
  EXPECT_TRUE(
      absl::IsUnavailable(job->Next(absl::InfiniteDuration()).status()));
  stopper.join();
  EXPECT_THAT(states, ElementsAre(ServerState::kReady, ServerState::kDraining));
}

}  // namespace
}  // namespace amoeba
