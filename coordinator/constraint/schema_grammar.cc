#include "coordinator/constraint/schema_grammar.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "coordinator/constraint/scalar_grammar.h"
#include "coordinator/constraint/shape_finder.h"

namespace amoeba {
namespace {

using Type = Shape::Type;
// An expression, or nothing if no text would do.
using Expression = std::optional<std::string>;

constexpr int64_t kEndless = Pattern::kEndless;
constexpr std::string_view kNothing = R"([^\u0000-\U0010ffff])";

Expression AnyOf(const std::vector<Expression>& choices) {
  std::vector<std::string> kept;
  for (const Expression& choice : choices) {
    if (choice && std::ranges::count(kept, *choice) == 0)
      kept.push_back(*choice);
  }
  if (kept.empty()) return std::nullopt;
  return absl::StrJoin(kept, " | ");
}

std::string Repeat(std::string_view expression, int64_t least, int64_t most) {
  return absl::StrCat("(", expression, "){", least, ",",
                      most >= kEndless / 2 ? "" : absl::StrCat(most), "}");
}

// Whether no key can match both. It looks only at how they start.
bool AreDisjoint(const std::string& a, const std::string& b) {
  constexpr int kLookedAt = 16;
  std::string least[2];
  std::string most[2];
  for (int i = 0; const std::string& pattern : {a, b}) {
    const RE2 regex(pattern.starts_with('^') && !absl::StrContains(pattern, '|')
                        ? pattern + "(?s:.*)"
                        : "(?s:.*)",
                    RE2::Quiet);
    if (!regex.PossibleMatchRange(&least[i], &most[i], kLookedAt)) return false;
    ++i;
  }
  return most[0] < least[1] || most[1] < least[0];
}

// What the value must be whose key matches `pattern`, and is no named one.
Demands OfOtherMember(const Shape& shape, const std::string& pattern) {
  Demands demands;
  for (const OrderedJson* schema : shape.schemas) {
    const OrderedJson* patterns = Keyword(*schema, "patternProperties");
    if (patterns != nullptr) {
      for (const auto& item : patterns->items()) {
        if (!AreDisjoint(item.key(), pattern))
          demands.push_back({&item.value()});
      }
    }
    const OrderedJson* others = OtherMembers(*schema);
    if (others != nullptr &&
        (patterns == nullptr || !patterns->contains(pattern)))
      demands.push_back({others});
  }
  return demands;
}

// Entries of a list that each come at most once and in order, and then others.
struct Listing {
  struct Entry {
    std::string expression;
    bool required = false;
  };

  std::vector<Entry> entries;
  Expression other;
  int64_t least = 0;
  int64_t most = kEndless;
};

class Writer {
 public:
  Writer(ShapeFinder& finder, RuleBook& rules)
      : finder_(finder), rules_(rules) {}

  // Of the types from `first` to `last`.
  Expression Value(const Demands& demands, const Notation& notation,
                   Type first = Type::kObject, Type last = Type::kNull) {
    const auto [known, is_new] =
        values_.try_emplace({demands, &notation, first, last});
    if (!is_new) return known->second;
    const std::string name = known->second.emplace(rules_.NewName());
    std::vector<Expression> choices;
    for (const Shape& shape : finder_.Find(demands)) {
      if (shape.type >= first && shape.type <= last && finder_.fault().ok())
        choices.push_back(OfShape(shape, notation));
    }
    const Expression body = AnyOf(choices);
    rules_.Define(name, body.value_or(std::string(kNothing)));
    if (!body) known->second.reset();
    return known->second;
  }

 private:
  Expression OfShape(const Shape& shape, const Notation& notation) {
    if (shape.values) {
      std::vector<Expression> choices;
      for (const OrderedJson* value : *shape.values)
        choices.emplace_back(Constant(*value, notation));
      return AnyOf(choices);
    }
    if (shape.type == Type::kObject) return Object(shape, notation);
    if (shape.type == Type::kArray) return Array(shape, notation);
    if (shape.type == Type::kString)
      return StringGrammar(shape, notation, finder_, rules_);
    return NumberGrammar(shape, finder_, rules_);
  }

  static std::string Text(const std::string& text, const Notation& notation) {
    return notation.is_json() ? Literal(Json(text).dump()) : Literal(text);
  }

  std::string Constant(const OrderedJson& value, const Notation& notation) {
    if (value.is_string() && !notation.is_json())
      return absl::StrCat(notation.quote, " ",
                          Literal(value.get<std::string>()), " ",
                          notation.quote);
    if (!value.is_structured()) return Literal(value.dump());
    std::vector<std::string> parts;
    for (const auto& item : value.items()) {
      const bool is_json =
          !notation.json_member.empty() && !item.value().is_string();
      const std::string inner =
          Constant(item.value(), is_json ? JsonNotation() : notation);
      parts.push_back(value.is_array()
                          ? absl::Substitute(notation.item, inner)
                          : absl::Substitute(is_json ? notation.json_member
                                                     : notation.member,
                                             Text(item.key(), notation),
                                             inner));
    }
    const Notation::List& list =
        value.is_array() ? notation.array : notation.object;
    if (parts.empty()) return std::string(list.empty);
    return absl::StrCat(
        list.open, " ",
        absl::StrJoin(parts, absl::StrCat(" ", list.separator, " ")), " ",
        list.close);
  }

  Expression Member(const std::string& key, const Demands& demands,
                    const Notation& notation) {
    const auto form = [&](std::string_view member, const Expression& value) {
      return value ? Expression(absl::Substitute(member, key, *value))
                   : std::nullopt;
    };
    if (notation.json_member.empty())
      return form(notation.member, Value(demands, notation));
    const Expression any =
        AnyOf({form(notation.member,
                    Value(demands, notation, Type::kString, Type::kString)),
               form(notation.json_member, Value(demands, JsonNotation(),
                                                Type::kObject, Type::kArray)),
               form(notation.json_member,
                    Value(demands, JsonNotation(), Type::kInteger))});
    return any ? Expression(rules_.Add(*any)) : std::nullopt;
  }

  Expression Object(const Shape& shape, const Notation& notation) {
    Listing listing = {.least = shape.range.least_size(),
                       .most = shape.range.most_size()};
    std::vector<std::string> names = shape.Names();
    std::vector<Shape> keys = KeyShapes(shape);
    for (const Shape& key : keys) {
      for (const OrderedJson* name :
           key.values.value_or(std::vector<const OrderedJson*>())) {
        if (std::ranges::count(names, name->get<std::string>()) == 0)
          names.push_back(*name);
      }
    }
    for (const std::string& name : names) {
      const bool required = std::ranges::count(shape.required, name) > 0;
      const Expression member =
          finder_.AdmitsName(shape, name)
              ? Member(Text(name, notation), shape.OfMember(name), notation)
              : std::nullopt;
      if (member) listing.entries.push_back({*member, required});
      if (!member && required) return std::nullopt;
    }
    names.insert(names.end(), shape.forbidden.begin(), shape.forbidden.end());
    if (!notation.repeats_keys())
      listing.other = OtherMember(shape, keys, names, notation);
    return List(listing, notation.object);
  }

  std::vector<Shape> KeyShapes(const Shape& shape) {
    Demands demands;
    for (const OrderedJson* schema : shape.schemas) {
      if (const OrderedJson* names = Keyword(*schema, "propertyNames"))
        demands.push_back({names});
    }
    std::vector<Shape> keys = finder_.Find(demands);
    std::erase_if(keys,
                  [](const Shape& key) { return key.type != Type::kString; });
    return keys;
  }

  // The patterns of keys that are not named. An empty one matches any.
  static std::vector<std::string> OtherKeys(const Shape& shape) {
    std::vector<std::string> patterns;
    bool has_names = false;
    bool invites_others = false;
    for (const OrderedJson* schema : shape.schemas) {
      has_names |= schema->contains("properties");
      invites_others |= OtherMembers(*schema) != nullptr;
      if (const OrderedJson* given = Keyword(*schema, "patternProperties")) {
        for (const auto& item : given->items()) patterns.push_back(item.key());
      }
    }
    if (patterns.empty() && (invites_others || !has_names))
      patterns.emplace_back();
    return patterns;
  }

  Expression OtherMember(const Shape& shape, const std::vector<Shape>& keys,
                         const std::vector<std::string>& names,
                         const Notation& notation) {
    constexpr std::string_view kCatchAll[] = {"", ".*", "^.*$", "^.*"};
    const OrderedJson taken = names;
    std::vector<Expression> choices;
    for (const std::string& pattern : OtherKeys(shape)) {
      const OrderedJson matching = {{"pattern", pattern}};
      for (Shape key : keys) {
        if (key.values) continue;
        if (std::ranges::count(kCatchAll, pattern) == 0)
          key.schemas.push_back(&matching);
        for (const OrderedJson& name : taken) key.excluded.push_back(&name);
        // A key's pattern is asked for only if a member with it could be valid.
        const Demands demands = OfOtherMember(shape, pattern);
        if (finder_.Find(demands).empty()) continue;
        if (const Expression text = Key(key, notation))
          choices.push_back(Member(*text, demands, notation));
      }
    }
    const Expression any = AnyOf(choices);
    return any ? Expression(rules_.Add(*any)) : std::nullopt;
  }

  Expression Key(Shape key, const Notation& notation) {
    if (notation.is_json())
      return StringGrammar(key, notation, finder_, rules_);
    key.range.Raise(1);
    std::optional<Pattern> pattern = StringPattern(key, finder_);
    if (!pattern) return std::nullopt;
    for (const char mark : std::string_view("<>{}:,\" \t\r\n"))
      pattern = pattern->Avoiding(mark);
    return rules_.Add(RegexOf(pattern->Spell(/*json=*/false)));
  }

  Expression Array(const Shape& shape, const Notation& notation) {
    const int64_t least = shape.range.least_size();
    const int64_t most = shape.range.most_size();
    const auto unique =
        std::ranges::find_if(shape.schemas, [](const OrderedJson* schema) {
          return schema->contains("uniqueItems") &&
                 schema->at("uniqueItems") == true;
        });
    if (unique != shape.schemas.end() && most > 1)
      return UniqueItems(shape, **unique, notation);
    const Notation::List& list = notation.array;
    const auto item = [&](int64_t index) {
      const Expression value =
          index < most ? Value(shape.OfItem(index), notation) : std::nullopt;
      return value ? Expression(absl::Substitute(notation.item, *value))
                   : std::nullopt;
    };
    const auto closed = [&](int64_t count) {
      return count >= least ? Expression(list.close) : std::nullopt;
    };
    // What may follow `count` items, from the last that differs back to the
    // first.
    int64_t count =
        std::max<int64_t>(static_cast<int64_t>(shape.tuple_size()), 1);
    Expression rest = closed(count);
    if (const Expression more = item(count)) {
      rest = absl::StrCat(
          Repeat(absl::StrCat(list.separator, " ", *more),
                 std::max<int64_t>(least - count, 0), most - count),
          " ", list.close);
    }
    while (count-- > 0) {
      const Expression next = item(count);
      const Expression goes_on =
          next && rest
              ? Expression(absl::StrCat(count > 0 ? list.separator : list.open,
                                        " ", *next, " ", rules_.Add(*rest)))
              : std::nullopt;
      rest = AnyOf({goes_on, count > 0 || least > 0 ? closed(count)
                                                    : Expression(list.empty)});
    }
    return least <= most ? rest : std::nullopt;
  }

  Expression UniqueItems(const Shape& shape, const OrderedJson& schema,
                         const Notation& notation) {
    Listing listing = {.least = shape.range.least_size(),
                       .most = shape.range.most_size()};
    std::set<Json> seen;
    for (const Shape& item : finder_.Find(shape.OfItem(0))) {
      if (!item.values || shape.tuple_size() > 0) {
        finder_.Refuse(schema, "uniqueItems", "that needs items from an enum");
        return std::nullopt;
      }
      for (const OrderedJson* value : *item.values) {
        if (seen.insert(*value).second)
          listing.entries.push_back(
              {absl::Substitute(notation.item, Constant(*value, notation))});
      }
    }
    return List(listing, notation.array);
  }

  Expression List(const Listing& listing, const Notation::List& list) {
    const int64_t size = std::ssize(listing.entries);
    const bool is_capped = listing.most < (listing.other ? kEndless : size);
    // Counts past this one are all alike.
    const int64_t top =
        std::min(is_capped ? listing.most : listing.least, size);
    // By the count so far: the entries from the next one on, with the end.
    std::vector<Expression> goes_on(top + 1);
    for (int64_t count = 0;
         listing.other && count <= top && count < listing.most; ++count) {
      // Keys that are not named may repeat, so together they count only once.
      if (count + 1 < listing.least) continue;
      goes_on[count] = rules_.Add(
          absl::StrCat(*listing.other, " ",
                       Repeat(absl::StrCat(list.separator, " ", *listing.other),
                              0, listing.most - count - 1),
                       " ", list.close));
    }
    bool may_end = true;
    for (int64_t i = size - 1; i >= 0; --i) {
      const auto& [expression, required] = listing.entries[i];
      for (int64_t count = 0; count <= std::min(top, i); ++count) {
        const int64_t after = std::min(count + 1, top);
        const Expression rest =
            AnyOf({goes_on[after] ? Expression(absl::StrCat(list.separator, " ",
                                                            *goes_on[after]))
                                  : std::nullopt,
                   may_end && after >= listing.least ? Expression(list.close)
                                                     : std::nullopt});
        const Expression next =
            AnyOf({rest && count < listing.most
                       ? Expression(absl::StrCat(expression, " (", *rest, ")"))
                       : std::nullopt,
                   required ? std::nullopt : goes_on[count]});
        goes_on[count] = next ? Expression(rules_.Add(*next)) : std::nullopt;
      }
      may_end &= !required;
    }
    return AnyOf({goes_on[0]
                      ? Expression(absl::StrCat(list.open, " ", *goes_on[0]))
                      : std::nullopt,
                  may_end && listing.least == 0 && listing.most >= 0
                      ? Expression(list.empty)
                      : std::nullopt});
  }

  ShapeFinder& finder_;
  RuleBook& rules_;
  std::map<std::tuple<Demands, const Notation*, Type, Type>, Expression>
      values_;
};

}  // namespace

const Notation& JsonNotation() {
  static const Notation& json = *new Notation{
      .object = {R"("{" gap)", R"("," gap)", R"(gap "}")", R"("{}")"},
      .array = {R"("[" item_gap)", R"("," item_gap)", R"(gap "]")", R"("[]")"},
      .member = R"($0 ": " $1)",
      .item = "$0",
      .quote = R"("\"")"};
  return json;
}

absl::StatusOr<std::string> AddSchema(std::string_view schema,
                                      const Notation& notation,
                                      bool only_objects, RuleBook& rules) {
  ABSL_ASSIGN_OR_RETURN(const OrderedJson root,
                        ParseOrderedJson(schema, "is no JSON Schema: it"));
  const SchemaDocument document(root);
  ShapeFinder finder(document);
  // A schema that names members and no type is meant to be of an object.
  only_objects |= root.contains("properties") && !root.contains("type");
  const Expression value =
      Writer(finder, rules)
          .Value({{&root}}, notation, Type::kObject,
                 only_objects ? Type::kObject : Type::kNull);
  ABSL_RETURN_IF_ERROR(finder.fault());
  if (value) return *value;
  if (finder.unavoidable() == nullptr)
    return absl::InvalidArgumentError("allows no value that can be generated.");
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot be enforced: no value was found that fits it and fails ",
      document.PathOf(*finder.unavoidable()), ", as it must."));
}

}  // namespace amoeba
