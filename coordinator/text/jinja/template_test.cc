// Errors, limits and robustness. tests/parity/test_templates.py compares the
// language itself with Jinja.

#include "coordinator/text/jinja/template.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "coordinator/text/jinja/runtime/limits.h"
#include "coordinator/text/jinja/runtime/value.h"
#include "coordinator/text/unicode.h"

namespace amoeba::jinja {
namespace {

using ::testing::HasSubstr;

OrderedJson Conversation() {
  return ParseOrderedJson(R"({"messages": [
      {"role": "user", "content": "é 🦙"},
      {"role": "assistant", "content": null, "tool_calls": [{"z": 1, "a": 2.0}]},
      {"role": "tool", "content": "21"}]})",
                          "test")
      .value();
}

// The text, or the message of the error.
std::string Render(std::string_view source,
                   const OrderedJson& variables = Conversation()) {
  const auto parsed = Template::Parse(source, "t.jinja");
  const absl::StatusOr<std::string> text =
      parsed.ok() ? (*parsed)->Render(variables) : parsed.status();
  if (text.ok()) return *text;
  EXPECT_EQ(text.status().code(), absl::StatusCode::kInvalidArgument);
  return std::string(text.status().message());
}

// Assigns `next` to `ns.x` over and over.
std::string Grow(std::string_view first, std::string_view next) {
  return Render(absl::StrReplaceAll(
      "{% set ns = namespace(x=FIRST) %}{% for i in range(100000) %}"
      "{% set ns.x = NEXT %}{% endfor %}done",
      {{"FIRST", first}, {"NEXT", next}}));
}

constexpr std::string_view kChat = R"({% macro show(m, end='.') -%}
  {{ m.role | upper }}: {{ m.content or m.tool_calls[0] | tojson }}{{ end }}
{%- endmacro %}
{% set ns = namespace(n=0) %}
{% for m in messages[:9] if m.role is string %}
  {# One line for each message. #}
  {% set ns.n = ns.n + loop.index * 2 %}
  {% if loop.last and ns.n > 1 %}
{{ '%s/%d' % (show(m, end='!'), ns.n) }}
  {% else %}
{{ '{:>3}'.format(show(m).split(' ') | map('trim') | join('_')) }}
  {% endif %}
{% endfor %}
)";
constexpr std::string_view kChatText =
    "USER:_é_🦙.\nASSISTANT:_{\"z\":_1,_\"a\":_2.0}.\nTOOL: 21!/12\n";

TEST(TemplateTest, RendersNullContentWithToolCallsInTheirOwnOrder) {
  EXPECT_EQ(Render(kChat), kChatText);
}

TEST(TemplateTest, IgnoresByteOrderMarkAndLineEndings) {
  EXPECT_EQ(Render("\uFEFF" + absl::StrReplaceAll(kChat, {{"\n", "\r\n"}})),
            kChatText);
}

TEST(TemplateTest, RefusesOtherEncodings) {
  EXPECT_EQ(Render("\xFF\xFEh"), "t.jinja: the template is not UTF-8 text");
}

TEST(TemplateTest, SyntaxErrorsGiveLineAndColumn) {
  EXPECT_EQ(Render("a\r\né {{ 1 + }}"),
            "t.jinja:2:10: expected an expression, but found '}}'");
  EXPECT_EQ(Render("\n {% for a in b %}\n"),
            "t.jinja:2:2: this block has no 'endfor'");
  EXPECT_EQ(Render("{% if a %}{% endfor %}"),
            "t.jinja:1:14: the tag 'endfor' is unknown or out of place");
  EXPECT_EQ(Render("{{ 'a }}"),
            "t.jinja:1:4: this string has no closing quote");
  EXPECT_EQ(Render("{{ a | nope }}"), "t.jinja:1:8: no filter is named 'nope'");
  EXPECT_EQ(Render("{{ a"), "t.jinja:1:1: this tag has no closing '}}'");
}

TEST(TemplateTest, FailuresGiveTheirPlaceAndCause) {
  EXPECT_EQ(Render("\n{{ raise_exception('Roles must alternate') }}"),
            "t.jinja:2:19: Roles must alternate");
  EXPECT_EQ(Render("{{ 'a' + messages[1].content }}"),
            "t.jinja:1:8: '+' is not supported between 'str' and 'NoneType'");
  EXPECT_EQ(Render("{{ tools.name }}"), "t.jinja:1:9: 'tools' is undefined");
  EXPECT_THAT(Render("{{ messages.append(1) }}"), HasSubstr("may not change"));
  EXPECT_THAT(Render("", OrderedJson::array()), HasSubstr("JSON object"));
  EXPECT_LT(Render("{{ raise_exception('x' * 100000) }}").size(),
            2 * kMaxMessageCharacters);
}

TEST(TemplateTest, ATestPaysForTheTextThatItReads) {
  EXPECT_THAT(Render("{% set s = 'A' * 9000000 %}{% for i in range(200) %}"
                     "{{ s is lower }}{% endfor %}"),
              HasSubstr("past the limit"));
}

TEST(TemplateTest, RefusesAPrecisionForAnInteger) {
  EXPECT_THAT(Render("{{ '{:,.9}'.format(1) }}"), HasSubstr("does not suit"));
  EXPECT_EQ(Render("{{ '{:.2f} {:.2}'.format(1, 1.25) }}"), "1.00 1.2");
}

TEST(TemplateTest, RendersFromSeveralThreads) {
  const auto parsed = Template::Parse(kChat, "t.jinja").value();
  const OrderedJson variables = Conversation();
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int j = 0; j < 50; ++j)
        EXPECT_EQ(parsed->Render(variables).value(), kChatText);
    });
  }
}

TEST(LimitsTest, SourceSize) {
  EXPECT_EQ(Render(Repeat("a", kMaxSourceBytes)).size(), kMaxSourceBytes);
  EXPECT_THAT(Render(Repeat("a", kMaxSourceBytes + 1)),
              HasSubstr("limit is 1048576"));
}

TEST(LimitsTest, NestingOfSyntax) {
  for (const std::string_view open :
       {"(", "[", "-", "not ", "f(", "a[", "1 if 1 else ", "a is b("}) {
    EXPECT_THAT(Render("{{ " + Repeat(open, 5000) + " }}"),
                HasSubstr("limit of 100 levels"))
        << open;
  }
  EXPECT_THAT(Render(Repeat("{% if 1 %}", 5000)), HasSubstr("100 levels"));
  for (const std::string_view link :
       {"+1", ".a", "|int", "()", " or 1", " if 1"}) {
    EXPECT_THAT(Render("{{ a" + Repeat(link, 5000) + " }}"),
                HasSubstr("limit of 400 operations"))
        << link;
  }
  EXPECT_EQ(Render("{{ 1" + Repeat("+1", 398) + " }}"), "399");
}

TEST(LimitsTest, Recursion) {
  for (const std::string_view source :
       {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
        "{% macro m() %}{% call m() %}{{ caller }}{% endcall %}{% endmacro "
        "%}{{ m() }}",
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}"}) {
    EXPECT_THAT(Render(source), HasSubstr("limit of 1500 levels")) << source;
  }
}

TEST(LimitsTest, Steps) {
  EXPECT_THAT(Grow("0", "range(100000) | length"), HasSubstr("steps"));
  EXPECT_THAT(Grow("'a' * 100000", "ns.x ~ ''"), HasSubstr("steps"));
}

TEST(LimitsTest, SizeOfText) {
  for (const std::string_view source :
       {"{{ 'ab' * 9000000000000000000 }}", "{{ 'a'.center(9999999999) }}",
        "{{ '%9999999999s' % 1 }}", "{{ [1] | tojson(indent=9999999999) }}",
        "{{ ('a' * 99999).replace('a', 'b' * 99999) }}",
        "{% for i in range(99) %}{{ 'a' * 999999 }}{% endfor %}"}) {
    EXPECT_THAT(Render(source), HasSubstr("limit of 32 MiB")) << source;
  }
  EXPECT_THAT(Grow("'a'", "ns.x + ns.x"), HasSubstr("limit of 32 MiB"));
}

TEST(LimitsTest, SizeAndDepthOfValues) {
  EXPECT_THAT(Render("{{ [1] * 9999999999 }}"), HasSubstr("2000000 items"));
  EXPECT_THAT(Grow("1", "[ns.x, ns.x]"), HasSubstr("2000000 items"));
  for (const std::string_view next :
       {"[ns.x]", "{1: ns.x}", "[ns.x].count", "[ns.x] | select",
        "cycler(ns.x)", "joiner(ns.x)"}) {
    EXPECT_THAT(Grow("1", next), HasSubstr("limit of 200 levels")) << next;
  }
  EXPECT_THAT(Grow("2", "ns.x * ns.x"), HasSubstr("limit of 64 bits"));
}

TEST(LimitsTest, ChainsAndCyclesOfNamespacesAreFreed) {
  EXPECT_EQ(Grow("1", "namespace(previous=ns.x, root=ns)"), "done");
}

TEST(LimitsTest, SearchesAreNotQuadratic) {
  EXPECT_EQ(Render("{% set a = 'a' * 8000000 %}{% set b = 'a' * 999999 + 'b' %}"
                   "{{ b in a }} {{ a.rfind(b) }}"),
            "False -1");
}

TEST(LimitsTest, AMacroCannotOutliveItsBlock) {
  EXPECT_THAT(
      Render("{% set ns = namespace() %}{% with %}{% macro m() %}"
             "{% endmacro %}{% set ns.m = m %}{% endwith %}{{ ns.m() }}"),
      HasSubstr("after its block ended"));
}

TEST(TemplateTest, MutantsGiveValidTextOrAPlacedError) {
  const std::vector<std::string> words = absl::StrSplit(kChat, ' ');
  const OrderedJson variables = Conversation();
  std::mt19937 random(1);
  int rendered = 0;
  for (int i = 0; i < 4000; ++i) {
    std::string source(kChat);
    for (int edits = 1 + i % 3; edits > 0; --edits) {
      const size_t at = random() % source.size();
      const std::string inserts[] = {
          "", words[random() % words.size()],
          std::string(1, static_cast<char>(random() % 128))};
      const size_t removed = random() % 4;
      source.replace(at, removed, inserts[random() % 3]);
    }
    const std::string result = Render(source, variables);
    ASSERT_TRUE(IsValidUtf8(result)) << source;
    if (result.starts_with("t.jinja:")) {
      ASSERT_THAT(result, ::testing::ContainsRegex("^t.jinja:[0-9]+:[0-9]+: ."))
          << source;
    } else {
      ++rendered;
    }
  }
  EXPECT_GT(rendered, 200);
}

}  // namespace

}  // namespace amoeba::jinja
