#include "coordinator/text/reply/reply_parser.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <ostream>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/json.h"
#include "base/testing/shared_data.h"
#include "coordinator/text/jinja/template.h"
#include "coordinator/text/unicode.h"

namespace amoeba {

void PrintTo(const Reply& reply, std::ostream* out) {
  *out << "reasoning [" << reply.reasoning << "] content [" << reply.content
       << "]";
  for (const ToolCall& call : reply.tool_calls) {
    *out << " call " << call.name << call.arguments;
  }
}

namespace {

constexpr std::string_view kTools = R"([
  {"type": "function", "function": {"name": "write", "description": "Writes.",
    "parameters": {"type": "object", "properties": {
      "text": {"type": "string"}, "zip": {"type": "string"},
      "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
      "count": {"type": "integer"}, "sync": {"type": "boolean"},
      "tags": {"type": "array", "items": {"type": "string"}}}}}},
  {"type": "function", "function": {"name": "now", "description": "The time.",
    "parameters": {"type": "object", "properties": {}}}}])";

// Spaced as the templates' tojson does it.
constexpr const char* kArguments =
    R"({"text": " 歪 \"}]\n</tool_call> [TOOL_CALLS]\\", "zip": "10115", )"
    R"("note": null, "count": 3, "sync": true, "tags": ["a", "🦙"]})";

// The calls that the pieces have ended. Any other must be no valid JSON.
std::vector<ToolCall> Assembled(const std::vector<CallPiece>& pieces) {
  std::vector<ToolCall> calls;
  ToolCall open;
  for (const auto& [name, arguments, ends] : pieces) {
    if (!name.empty()) open = {name};
    EXPECT_NE(open.name, "");
    open.arguments += arguments;
    EXPECT_EQ(Json::accept(open.arguments), ends) << open.arguments;
    if (ends) calls.push_back(std::exchange(open, {}));
  }
  return calls;
}

struct Parsing {
  Reply InPieces(const std::vector<std::string_view>& pieces) const {
    const auto parser = ReplyParser::Create(format, prompt, tools);
    Reply reply;
    for (const std::string_view piece : pieces) parser->Push(piece, reply);
    parser->Finish(reply);
    EXPECT_THAT(Assembled(reply.call_pieces),
                testing::IsSupersetOf(reply.tool_calls));
    return reply;
  }

  // Also expects the same with a cut at each position, and at all of them.
  Reply operator()(std::string_view text) const {
    const Reply whole = InPieces({text});
    std::vector<std::string_view> bytes;
    for (size_t i = 0; i < text.size(); ++i) {
      EXPECT_EQ(InPieces({text.substr(0, i), text.substr(i)}), whole) << i;
      bytes.push_back(text.substr(i, 1));
    }
    EXPECT_EQ(InPieces(bytes), whole);
    return whole;
  }

  ReplyFormat format;
  std::string_view prompt;
  std::string_view tools = kTools;
};

Parsing With(std::string_view source) {
  return {ReplyFormat::OfTemplate(source)};
}

// Each call is sent once, and a long string as it is written.
void ExpectToStream(const Parsing& parse, std::string_view text,
                    const std::vector<ToolCall>& calls) {
  const auto parser =
      ReplyParser::Create(parse.format, parse.prompt, parse.tools);
  Reply reply;
  for (const std::string_view character : Chars(text)) {
    parser->Push(character, reply);
    if (character != "⟁") continue;
    std::string sent;
    for (const CallPiece& piece : reply.call_pieces)
      sent += piece.name + piece.arguments;
    EXPECT_THAT(sent, testing::EndsWith(R"(write{"text": "A long story,\n⟁)"));
  }
  parser->Finish(reply);
  EXPECT_EQ(Assembled(reply.call_pieces), calls);
  EXPECT_EQ(std::ranges::count_if(
                reply.call_pieces,
                [](const CallPiece& piece) { return !piece.name.empty(); }),
            calls.size())
      << text;
}

constexpr const char* kStory =
    R"({"text": "A long story,\n⟁ and <b>more</b>", "count": 3})";

// How a template is given an assistant's turn.
struct RealTemplate {
  const char* file;
  const char* end_token;
  // "reasoning_content", "thinking", "blocks" for parts of the content, or null
  // if the template writes no reasoning.
  const char* reasoning = nullptr;
  bool arguments_as_text = false;
  bool content_beside_calls = true;
  bool several_calls = true;
};

class RoundTripTest : public testing::TestWithParam<RealTemplate> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SHARED_DATA();
    source_ = *ReadFile(
        SharedData(absl::StrCat("chat_templates/", GetParam().file, ".jinja")),
        1 << 20);
  }

  // The prompt for a question, or the text of it and its `answer`.
  std::string Render(const OrderedJson& answer) const {
    OrderedJson variables = {
        {"messages", OrderedJson::parse(R"([{"role":"user","content":"Go"}])")},
        {"tools", OrderedJson::parse(kTools)},
        {"add_generation_prompt", answer.is_null()},
        {"enable_thinking", GetParam().reasoning != nullptr},
        {"bos_token", "<s>"},
        {"eos_token", "</s>"}};
    if (!answer.is_null()) variables["messages"].push_back(answer);
    const absl::StatusOr<std::string> text =
        (*jinja::Template::Parse(source_, GetParam().file))->Render(variables);
    EXPECT_TRUE(text.ok()) << text.status();
    return text.value_or("");
  }

  static OrderedJson Message(const Reply& reply) {
    OrderedJson message = {{"role", "assistant"}, {"content", reply.content}};
    if (const char* key = GetParam().reasoning; key != nullptr) {
      if (std::string_view(key) == "blocks") {
        message["content"] = {
            {{"type", "thinking"}, {"thinking", reply.reasoning}},
            {{"type", "text"}, {"text", reply.content}}};
      } else {
        message[key] = reply.reasoning;
      }
    }
    for (const ToolCall& call : reply.tool_calls) {
      const OrderedJson arguments = GetParam().arguments_as_text
                                        ? OrderedJson(call.arguments)
                                        : OrderedJson::parse(call.arguments);
      message["tool_calls"].push_back(
          {{"id", "abcDEF123"},
           {"type", "function"},
           {"function", {{"name", call.name}, {"arguments", arguments}}}});
    }
    return message;
  }

  void ExpectRoundTrip(Reply reply) const {
    if (GetParam().reasoning != nullptr) reply.reasoning = "1 < 2,\n\nso 歪.";
    const std::string prompt = Render(nullptr);
    std::string text = Render(Message(reply));
    ASSERT_THAT(text, testing::StartsWith(prompt));
    text.erase(0, prompt.size());
    const size_t end = text.rfind(GetParam().end_token);
    ASSERT_NE(end, std::string::npos) << text;
    text.erase(end);
    const Parsing parse = {ReplyFormat::OfTemplate(source_), prompt};
    EXPECT_EQ(parse(text), reply) << text;
    ExpectToStream(parse, text, reply.tool_calls);
  }

  std::string source_;
};

TEST_P(RoundTripTest, Answer) {
  ExpectRoundTrip({.content = "Use <tool> or [TOOL],\n\n🦙 </think"});
}

TEST_P(RoundTripTest, OneCall) {
  ExpectRoundTrip({.tool_calls = {{"write", kArguments}}});
}

TEST_P(RoundTripTest, ACallStreams) {
  ExpectRoundTrip({.tool_calls = {{"write", kStory}}});
}

TEST_P(RoundTripTest, AllThatOneTurnCanHold) {
  Reply reply = {.tool_calls = {{"now", "{}"}}};
  if (GetParam().content_beside_calls) reply.content = "Let me see.";
  if (GetParam().several_calls) {
    reply.tool_calls.push_back({"write", kArguments});
    reply.tool_calls.push_back({"write", R"({"note": "7"})"});
  }
  ExpectRoundTrip(reply);
}

constexpr const char* kQwenEnd = "<|im_end|>";
constexpr const char* kDeepSeekEnd = "<｜end▁of▁sentence｜>";
constexpr RealTemplate kRealTemplates[] = {
    {"llama.cpp/Qwen-Qwen2.5-7B-Instruct", kQwenEnd},
    {"hf/qwen3", kQwenEnd, "reasoning_content"},
    {"hf/qwen3_instruct_2507", kQwenEnd},
    {"llama.cpp/Qwen3-Coder", kQwenEnd},
    {"llama.cpp/Qwen3.5-4B", kQwenEnd, "reasoning_content"},
    {"hf/qwen3_6", kQwenEnd, "reasoning_content"},
    {.file = "llama.cpp/mistralai-Mistral-Nemo-Instruct-2407",
     .end_token = "</s>",
     .content_beside_calls = false},
    {.file = "llama.cpp/Mistral-Small-3.2-24B-Instruct-2506",
     .end_token = "</s>",
     .content_beside_calls = false},
    {"llama.cpp/mistralai-Ministral-3-14B-Reasoning-2512", "</s>", "blocks"},
    {.file = "hf/deepseek-r1",
     .end_token = kDeepSeekEnd,
     .arguments_as_text = true},
    {"llama.cpp/GLM-4.7-Flash", "", "reasoning_content"},
    {"llama.cpp/moonshotai-Kimi-K2", kQwenEnd},
    {"llama.cpp/deepseek-ai-DeepSeek-V3.1", kDeepSeekEnd},
    {"llama.cpp/deepseek-ai-DeepSeek-V3.2", kDeepSeekEnd, "reasoning_content"},
    {"llama.cpp/deepseek-ai-DeepSeek-V4", kDeepSeekEnd, "reasoning_content"},
    {.file = "llama.cpp/meta-llama-Llama-3.1-8B-Instruct",
     .end_token = "<|eot_id|>",
     .content_beside_calls = false,
     .several_calls = false},
    {.file = "llama.cpp/openai-gpt-oss-120b",
     .end_token = "<|",  // <|return|> or <|call|>
     .reasoning = "thinking",
     .content_beside_calls = false,
     .several_calls = false},
};

INSTANTIATE_TEST_SUITE_P(RealTemplates, RoundTripTest,
                         testing::ValuesIn(kRealTemplates),
                         [](const testing::TestParamInfo<RealTemplate>& info) {
                           return absl::StrReplaceAll(
                               info.param.file,
                               {{"/", "_"}, {".", "_"}, {"-", "_"}});
                         });

// Granite's templates describe its markup but never write it: a call goes back
// to the model as the content of its turn.
TEST(ReplyParserTest, ReadsWhatGranitesTemplatesAskFor) {
  SKIP_WITHOUT_SHARED_DATA();
  const auto with = [](std::string_view file) {
    return With(*ReadFile(SharedData("chat_templates") / file, 1 << 20));
  };
  const std::string calls = absl::StrCat(R"([{"name": "now"}, {"arguments": )",
                                         kArguments, R"(, "name": "write"}])");
  const Reply expected = {.tool_calls = {{"now", "{}"}, {"write", kArguments}}};
  const Parsing old = with("hf/granite-3.1-moe.jinja");
  const Parsing recent =
      with("llama.cpp/ibm-granite-granite-3.3-2B-Instruct.jinja");
  EXPECT_EQ(old("<|tool_call|>" + calls), expected);
  EXPECT_EQ(old("<tool_call>" + calls), expected);
  EXPECT_EQ(recent("<|tool_call|>" + calls), expected);
  EXPECT_EQ(recent("<think>Hm.</think> <response>Yes.</response>"),
            (Reply{"Hm.", "Yes."}));
}

TEST(ReplyParserTest, StreamsTheFormatsThatHaveNoTemplateHere) {
  const std::string json =
      absl::StrCat(R"({"name": "write", "arguments": )", kStory, "}");
  const std::string story = "A long story,\n⟁ and <b>more</b>";
  for (
      const std::string& text :
      {"<|tool_call|>[" + json + "]", "<TOOLCALL>[" + json + "]</TOOLCALL>",
       "<|python_start|><|python_end|>" + json,
       std::string(
           R"(<|python_start|>[write(text='A long story,\n⟁ and <b>more</b>', count=3)]<|python_end|>)"),
       "<|tool_call>call:write{text:<|\"|>" + story +
           "<|\"|>,count:3}<tool_call|>",
       "<minimax:tool_call><invoke name=\"write\"><parameter name=\"text\">" +
           story +
           "</parameter><parameter "
           "name=\"count\">3</parameter></invoke></minimax:tool_call>",
       absl::StrReplaceAll(
           "@<tool_call>@<invoke name=\"write\">@<text>" + story +
               "@</text>@<count>3@</count>@</invoke>@</tool_call>",
           {{"@", "]<]minimax[>["}})}) {
    EXPECT_EQ(With(text)(text), (Reply{.tool_calls = {{"write", kStory}}}));
    ExpectToStream(With(text), text, {{"write", kStory}});
  }
}

TEST(ReplyParserTest, TakesOnlyAToolsNameForACallOfLlama) {
  const Parsing parse = With("<|python_start|>");
  for (const char* text : {R"(A person: {"name": "Ann", "parameters": {}})",
                           "[print(1)] {a} [now] {"}) {
    EXPECT_EQ(parse(text), Reply{.content = text});
  }
  const Reply both = {
      .tool_calls = {{"now", "{}"},
                     {"write", R"x({"tags": ["a,)", "b"], "sync": true})x"}}};
  EXPECT_EQ(parse(R"x([now(), write(tags=['a,)', "b"], sync=True)])x"), both);
  EXPECT_EQ(
      parse(
          R"x(<|python_tag|>{"type": "function", "name": "now", "parameters": {}}; )x"
          R"x({"name": "write", "parameters": {"tags": ["a,)", "b"], "sync": true}})x"),
      both);
}

TEST(ReplyParserTest, SeparatesReasoningThatThePromptOpened) {
  Parsing parse = With("</think>");
  EXPECT_EQ(parse("a</think>b"), Reply{.content = "a</think>b"});
  parse.prompt = "<｜Assistant｜><think>\n";
  EXPECT_EQ(parse("a\n</think>\n\nb"), (Reply{"a", "b"}));
  EXPECT_EQ(parse("<think>a</think>b"), (Reply{"a", "b"}));
  EXPECT_EQ(parse("cut short </th"), Reply{"cut short </th"});
  parse.prompt = "<think>\n\n</think>\n\n";
  EXPECT_EQ(parse("b"), Reply{.content = "b"});
}

TEST(ReplyParserTest, LeavesTextWithoutMarkupAsItIs) {
  for (const char* text : {"", " \n", "  a <think>b</think> <tool_cal\n"}) {
    EXPECT_EQ(With("<think><tool_call>")(text), Reply{.content = text});
  }
  const char* call = R"(<tool_call>{"name": "now"}</tool_call>)";
  Parsing without_tools = With("<tool_call>");
  without_tools.tools = "";
  EXPECT_EQ(without_tools(call), Reply{.content = call});
  EXPECT_FALSE(without_tools.format.HasMarkup(/*has_tools=*/false));
}

TEST(ReplyParserTest, SendsTextAndCallsBeforeTheStreamEnds) {
  const auto parser =
      ReplyParser::Create(With("<think><tool_call>").format, "", kTools);
  Reply reply;
  parser->Push("<think>a", reply);
  EXPECT_EQ(reply, Reply{"a"});
  parser->Push("</think>b <tool_", reply);
  EXPECT_EQ(reply, (Reply{"a", "b"}));
  parser->Push(R"(call>{"name": "now"}</tool_call>)", reply);
  EXPECT_EQ(reply, (Reply{"a", "b", {{"now", "{}"}}}));
}

TEST(ReplyParserTest, KeepsMalformedCallsAsContent) {
  for (const std::string text : {
           R"(<tool_call>{"name": "f", "arguments": {"a": }}</tool_call>)",
           R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)",
           R"(<tool_call>{"name": "f", "a": "lost?"}</tool_call>)",
           R"(<tool_call>{"arguments": {}}</tool_call>)",
           R"(<tool_call>{"name": "f", "arguments": {}}, "a": 1}</tool_call>)",
           "<tool_call><function=f><parameter=a>cut sh",
           "<tool_call><function=f><parameter=a>1</parameter>",
           R"(<|tool_call|>[{"name": "f"}, 3])",
           R"([TOOL_CALLS]f[ARGS]{"a": "cut sh)",
           "[TOOL_CALLS][]",
           "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{",
           "<｜DSML｜tool_calls><｜DSML｜invoke name=\"f\">",
       }) {
    EXPECT_EQ(With(text)(text), Reply{.content = text});
  }
}

TEST(ReplyParserTest, ReadsTheCallAfterAMalformedOne) {
  EXPECT_EQ(
      With("<tool_call>")(R"(<tool_call>{"</tool_call> <tool_call>)"
                          R"({"name": "now"}</tool_call> Done.)"),
      (Reply{"", R"(<tool_call>{"</tool_call>  Done.)", {{"now", "{}"}}}));
}

TEST(ReplyParserTest, AcceptsTheLibertiesThatModelsTake) {
  const Reply expected = {.tool_calls = {{"f", R"({"a": 1.10})"}}};
  for (
      const char* text : {
          R"(<tool_call>{"name": "f", "arguments": {"a": 1.10}})",
          R"(<tool_call>{"name": "f", "arguments": "{\"a\": 1.10}"})",
          R"(<tool_call>[{"name": "f", "arguments": {"a": 1.10}}]</tool_call>)",
          R"(<|tool_call|>{"name": "f", "arguments": {"a": 1.10}})",
          "<function=f><parameter=a>1.10</parameter></function></tool_call>",
          ("<|channel|>commentary to=functions.f <|constrain|>json<|message|>"
           R"({"a": 1.10})"),
      }) {
    EXPECT_EQ(With(text)(text), expected) << text;
  }
}

TEST(ReplyParserTest, SortsHarmonysMessagesByChannel) {
  const Parsing parse = With("<|channel|>");
  EXPECT_EQ(parse("<|channel|>analysis<|message|>a<|end|>"
                  "<|start|>assistant<|channel|>commentary<|message|>b<|end|>"
                  "<|start|>assistant<|channel|>final<|message|>c"),
            (Reply{"a", "b\nc"}));
  EXPECT_EQ(parse("<|channel|>analysis<|message|>a<|end|><|start|>assistant"),
            Reply{"a"});
  EXPECT_EQ(parse("No header."), Reply{.content = "No header."});
}

TEST(ReplyParserTest, KeepsHarmonysMarkupOutOfTheText) {
  const Parsing parse = With("<|channel|>");
  const std::vector<ToolCall> now = {{"now", "{}"}};
  const std::pair<const char*, Reply> cases[] = {
      {"<|channel|>commentary to=assistant<|channel|>analysis<|message|>a",
       {"a"}},
      {"<|channel|>commentary?<|constrain|>yaml<|message|>b", {"", "b"}},
      {"<|channel|>analysis<|message|>a<|channel|>final<|message|>b",
       {"a", "b"}},
      {"<|channel|>analysis<|message|>a<|start|><|start|>assistant<|channel|>"
       "final Yes, it is.<|end|>",
       {"a", "Yes, it is."}},
      {"<|channel|>final<|message|><|message|>b<|constrain|>", {"", "b"}},
      {"<|channel|>analysis to=python code<|message|>print(1)", {"print(1)"}},
      {"<|channel|>commentary to=functions.f<|message|>{1}", {"", "{1}"}},
      {"<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>fin",
       {"a"}},
      {"<|channel|>analysis to=now<|message|>{}", {"", "", now}},
      {"<|channel|>commentary to=functions.now json {}<|call|>", {"", "", now}},
      {" to=functions.now<|channel|>commentary to=assistant<|channel|>"
       "commentary json<|message|>{}",
       {"", "", now}},
      {R"(<|channel|>commentary to=functions.f<|message|>{"a": "<|end|>"})",
       {"", "", {{"f", R"({"a": "<|end|>"})"}}}}};
  for (const auto& [text, reply] : cases) EXPECT_EQ(parse(text), reply) << text;
}

TEST(ReplyParserTest, ACallEndsReasoningOnlyIfNothingElseDoes) {
  for (
      const std::string call :
      {R"(<tool_call>{"name": "write", "arguments": {"text": "</think>"}}</tool_call>)",
       "<tool_call><function=write><parameter=text></think></parameter></"
       "function></tool_call>",
       "<tool_call>write<arg_key>text</arg_key><arg_value></think></"
       "arg_value></tool_call>"}) {
    const Parsing parse = With(call);
    const std::vector<ToolCall> calls = {{"write", R"({"text": "</think>"})"}};
    EXPECT_EQ(parse("<think>a\n" + call), (Reply{"a", "", calls}));
    EXPECT_EQ(parse("<think>a <tool_call> b" + call + "c"),
              (Reply{"a <tool_call> b", "c", calls}));
    EXPECT_EQ(parse(absl::StrCat("<think>a", call, "b</think>", call)),
              (Reply{"a" + call + "b", "", calls}));
  }
}

TEST(ReplyParserTest, NeitherAMentionNorADraftHoldsTheStreamUp) {
  const auto parser =
      ReplyParser::Create(With("<think><tool_call>").format, "", kTools);
  Reply reply;
  parser->Push("<think><tool_call> tags", reply);
  EXPECT_EQ(reply, Reply{"<tool_call> tags"});
  parser->Push(R"(<tool_call>{"name": "f"}</think>`<tool_call>`)", reply);
  EXPECT_EQ(reply.content, "`<tool_call>`");
}

// Each holds two calls. The tags that close something are in braces.
// NOLINTBEGIN(bugprone-suspicious-missing-comma)
constexpr std::string_view kTwoXmlCalls[] = {
    "<tool_call>\n<function=write>\n<parameter=zip>\n1\n{</parameter>\n}"
    "<parameter=text>\na\n{</parameter>\n}{</function>\n}{</tool_call>}\n"
    "<tool_call>\n<function=write>\n<parameter=text>\nb\n{</parameter>\n}"
    "{</function>\n}{</tool_call>}",
    "<function=write><parameter=zip>1{</parameter>}<parameter=text>a"
    "{</parameter>}{</function>}<function=write><parameter=text>b{</parameter>}"
    "</function>",
    "<tool_call>write\n<arg_key>zip{</arg_key>}\n<arg_value>1{</arg_value>}\n"
    "<arg_key>text</arg_key>\n<arg_value>a{</arg_value>}\n{</tool_call>\n}"
    "<tool_call>write\n<arg_key>text</arg_key>\n<arg_value>b{</arg_value>}\n"
    "</tool_call>",
    "<minimax:tool_call>\n<invoke name=\"write\">\n"
    "<parameter name=\"zip\">1{</parameter>}\n"
    "<parameter name=\"text\">a{</parameter>}\n{</invoke>\n}"
    "<invoke name=\"write\">\n<parameter name=\"text\">b{</parameter>}\n"
    "{</invoke>\n}{</minimax:tool_call>}",
    "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"write\">\n"
    "<｜DSML｜parameter name=\"zip\" string=\"false\">1{</｜DSML｜parameter>}\n"
    "<｜DSML｜parameter name=\"text\" string=\"true\">a{</｜DSML｜parameter>}\n"
    "{</｜DSML｜invoke>\n}<｜DSML｜invoke name=\"write\">\n"
    "<｜DSML｜parameter name=\"text\" string=\"true\">b{</｜DSML｜parameter>}\n"
    "{</｜DSML｜invoke>\n}{</｜DSML｜tool_calls>}"};
// NOLINTEND(bugprone-suspicious-missing-comma)

// Bit i of `missing` leaves out the closing tag i.
std::string WithoutTags(std::string_view calls, unsigned missing) {
  std::string text;
  bool skips = false;
  for (const char c : calls) {
    if (c == '{') skips = std::exchange(missing, missing / 2) % 2 == 1;
    if (c == '}') skips = false;
    if (c != '{' && c != '}' && !skips) text += c;
  }
  return text;
}

TEST(ReplyParserTest, MissingClosingTagsNeverGiveAWrongCall) {
  const Reply expected = {
      .tool_calls = {{"write", R"({"zip": "1", "text": "a"})"},
                     {"write", R"({"text": "b"})"}}};
  for (const std::string_view calls : kTwoXmlCalls) {
    const Parsing parse = With(calls);
    for (unsigned missing = 0; missing < 1U << std::ranges::count(calls, '{');
         ++missing) {
      const std::string text = WithoutTags(calls, missing);
      if (std::popcount(missing) <= 1) {
        EXPECT_EQ(parse(text), expected) << text;
      }
      // Nor does a reply that is cut short.
      for (size_t size = text.size(); size > 0;
           size -= std::min<size_t>(size, 17)) {
        EXPECT_THAT(parse.InPieces({text.substr(0, size)}).tool_calls,
                    testing::IsSubsetOf(expected.tool_calls))
            << text.substr(0, size);
      }
    }
  }
}

TEST(ReplyParserTest, AValueMayQuoteTheTagsAroundIt) {
  const auto call = [](std::string_view value) {
    return absl::StrCat("<tool_call>\n<function=write>\n<parameter=text>\n",
                        value, "\n</parameter>\n</function>\n</tool_call>");
  };
  const Parsing parse = With("<function=");
  for (const std::string& value : std::vector<std::string>{
           "Close it with </parameter>.", "Open it with <parameter=zip>.",
           "<function>\n<parameter>\n</parameter>\n</function>\n</all>",
           "<function=f><parameter=a>1</parameter></function></tool_call>",
           call("1") + "\n" + call("2")}) {
    const std::string arguments =
        absl::StrCat(R"({"text": )", Json(value).dump(), "}");
    EXPECT_EQ(parse(call(value)),
              (Reply{.tool_calls = {{"write", arguments}}}));
  }
  // These could be read in two ways.
  for (const char* value : {"a\n<parameter=other>\nb", "a\n<parameter=text>\nb",
                            "a\n</parameter>"}) {
    EXPECT_EQ(parse(call(value)), Reply{.content = call(value)});
  }
}

TEST(ReplyParserTest, GivesAnArgumentTheTypeThatItsSchemaAsksFor) {
  constexpr struct {
    const char* schema;  // Of the object, or with a leading @ of the argument.
    const char* text;
    const char* json;
  } kCases[] = {
      {R"(@{"$ref": "#/$defs/a~1b%20c"})", "7", R"("7")"},
      {R"(@{"$ref": "#name"})", "true", R"("true")"},
      {R"(@{"$ref": "#/properties/x"})", "7", "7"},
      {R"(@{"allOf": [{"type": ["string", "integer"]}, {"type": "string"}]})",
       "7", R"("7")"},
      {R"(@{"enum": ["1", "2"]})", "1", R"("1")"},
      {R"(@{"enum": ["1", "2"]})", "3", R"("3")"},
      {R"(@{"const": "null"})", "null", R"("null")"},
      {R"(@{"oneOf": [{"const": "auto"}, {"type": "integer"}]})", "7", "7"},
      {R"(@{"type": ["string", "array"]})", "[1]", "[1]"},
      {R"(@{"type": ["string", "integer"]})", "1.5", R"("1.5")"},
      {R"(@{"type": ["string", "integer"], "maximum": 5})", "7", R"("7")"},
      {R"(@{"type": "string", "nullable": true})", "None", "null"},
      {R"(@{"type": "string"})", R"("a")", R"("\"a\"")"},
      {R"(@{"pattern": "^[0-9]+$"})", "7", R"("7")"},
      {R"(@{"not": {"type": "number"}})", "7", R"("7")"},
      {R"(@{"type": "integer"})", "007", "7"},
      {R"(@{"type": "integer"})", "many", R"("many")"},
      {R"(@{"type": "boolean"})", "TRUE", "true"},
      {R"(@{"type": "object"})", R"({'a': [None, 'it\'s "True"']})",
       R"({"a": [null, "it's \"True\""]})"},
      {R"({"additionalProperties": {"type": "string"}})", "7", R"("7")"},
      {R"({"patternProperties": {"^x$": {"type": "string"}}})", "7", R"("7")"},
      {R"({"$ref": "#/definitions/all", "definitions": {"all": {"allOf": [
           {"properties": {"x": {"type": "string"}}}]}}})",
       "7", R"("7")"},
      {R"({"oneOf": [{"properties": {"kind": {"const": "a"}, "x": {"type": "integer"}}},
           {"properties": {"kind": {"const": "b"}, "x": {"type": "string"}}}]})",
       "7", R"("7")"},
      {R"({"if": {"properties": {"kind": {"const": "b"}}},
           "then": {"properties": {"x": {"type": "string"}}}})",
       "7", R"("7")"}};
  for (const auto& [schema, text, json] : kCases) {
    const std::string tools = absl::StrCat(
        R"([{"function": {"name": "f", "parameters": )",
        schema[0] != '@'
            ? schema
            : absl::StrCat(
                  R"({"$defs": {"a/b c": {"$anchor": "name", "type": "string"}},)",
                  R"("properties": {"x": )", schema + 1, "}}"),
        "}}]");
    Parsing parse = With("<function=");
    parse.tools = tools;
    EXPECT_EQ(parse.InPieces(
                  {"<function=f><parameter=kind>b</parameter><parameter=x>",
                   text, "</parameter></function>"}),
              (Reply{.tool_calls = {{"f", absl::StrCat(R"({"kind": "b", "x": )",
                                                       json, "}")}}}))
        << schema;
  }
}

TEST(ReplyParserTest, GivesUpPastItsLimits) {
  const Parsing parse = With("<tool_call>");
  const auto call = [](std::string_view value) {
    return absl::StrCat(R"(<tool_call>{"name": "f", "arguments": {"a": )",
                        value, "}}</tool_call>");
  };
  const auto padded = [&](size_t bytes) {
    return call(std::string(bytes - call("1").size(), ' ') + "1");
  };
  std::string malformed;
  for (int i = 1; i < kMaxMalformedCalls; ++i) malformed += "<tool_call>[";
  for (const std::string& text :
       {padded(kMaxToolCallBytes), malformed + call("1")}) {
    EXPECT_EQ(parse.InPieces({text}).tool_calls.size(), 1);
  }
  for (const std::string& text :
       {padded(kMaxToolCallBytes + 1), malformed + "<tool_call>[" + call("1"),
        call(std::string(kMaxJsonDepth, '[') +
             std::string(kMaxJsonDepth, ']'))}) {
    EXPECT_TRUE(parse.InPieces({text}) == Reply{.content = text});
  }
}

// Random series of markers, whole calls and numbered words. Wherever they are
// cut, the result is the same and has every word once.
TEST(ReplyParserTest, LosesNothingOfRandomReplies) {
  const std::vector<std::vector<std::string_view>> formats = {
      {"<think>", "</think>", "<tool_call>", "</tool_call>",
       R"({"name": "f", "arguments": {"a": "@"}})"},
      {"<think>", "</think>", "<tool_call>", "</tool_call>", "<function=f>",
       "</function>", "<parameter=a>@</parameter>", "</parameter>"},
      {"<think>", "</think>", "<response>", "</response>", "<|tool_call|>",
       R"([{"name": "@"}])"},
      {"[THINK]", "[/THINK]", "[TOOL_CALLS]", "@[ARGS]{}", "[ARGS]",
       R"([{"name": "@"}])"},
      {"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>",
       "<｜tool▁call▁begin｜>@<｜tool▁sep｜>{}<｜tool▁call▁end｜>"},
      {"<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>",
       "<｜DSML｜invoke name=\"@\"></｜DSML｜invoke>"},
      {"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>",
       "<|tool_call_begin|>functions.@:0<|tool_call_argument_begin|>{}<|tool_"
       "call_end|>"},
      {"<minimax:tool_call>", "</minimax:tool_call>",
       "<invoke name=\"@\"></invoke>"},
      {"<|channel>thought", "<channel|>", "<|tool_call>", "<tool_call|>",
       "call:f{a:<|\"|>@<|\"|>}", "<|\"|>"},
      {"<mm:think>", "</mm:think>", "]<]minimax[>[<tool_call>",
       "]<]minimax[>[</tool_call>",
       "]<]minimax[>[<invoke name=\"@\">]<]minimax[>[</invoke>"},
      {"<|python_start|>", "{", "[",
       R"({"name": "now", "parameters": {"a": "@"}})", "[now(a='@')]", "[now("},
      {"<TOOLCALL>", "</TOOLCALL>", R"([{"name": "@"}])"},
      {"<|start|>assistant", "<|channel|>analysis", "<|message|>", "<|end|>",
       " to=functions.f<|message|>", R"({"a": "@"}<|call|>)"},
  };
  std::mt19937 random(1);
  for (std::vector<std::string_view> parts : formats) {
    const Parsing parse = With(absl::StrJoin(parts, ""));
    parts.insert(parts.end(), {"@", "\n", "<"});
    size_t calls = 0;
    for (int round = 0; round < 2000; ++round) {
      std::string text;
      std::vector<std::string> words;
      for (size_t i = random() % 12; i > 0; --i) {
        const std::string_view part = parts[random() % parts.size()];
        const std::string word = absl::StrCat("w", i, "歪");
        if (absl::StrContains(part, '@')) words.push_back(word);
        text += absl::StrReplaceAll(part, {{"@", word}});
      }
      std::vector<std::string_view> pieces;
      for (size_t at = 0; at < text.size(); at += pieces.back().size()) {
        pieces.push_back(std::string_view(text).substr(at, random() % 16));
      }
      const Reply reply = parse.InPieces({text});
      ASSERT_EQ(parse.InPieces(pieces), reply) << text;
      ASSERT_EQ(reply.origins.size(), reply.content.size());
      for (size_t i = 0; i < reply.content.size(); ++i) {
        // Harmony's messages are joined by line breaks.
        if (reply.content[i] == '\n') continue;
        ASSERT_EQ(text.at(reply.origins[i]), reply.content[i]) << text;
      }
      if (parse.format.calls == CallSyntax::kHarmony) {
        ASSERT_EQ((reply.reasoning + reply.content).find("<|"),
                  std::string::npos)
            << text;
      }
      const std::string all = testing::PrintToString(reply);
      for (const std::string& word : words) {
        ASSERT_NE(all.find(word), std::string::npos) << text;
        ASSERT_EQ(all.find(word), all.rfind(word)) << text;
      }
      calls += reply.tool_calls.size();
    }
    EXPECT_GT(calls, 20) << parts[0];
  }
}

}  // namespace
}  // namespace amoeba
