#include "model/formats/settings.h"

#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace amoeba {

Settings::Settings(std::string file, std::string section, Source source)
    : file_(std::move(file)),
      prefix_(section.empty() ? "" : std::move(section) + "."),
      source_(std::move(source)) {}

std::optional<Settings::Value> Settings::Find(std::string_view key) const {
  std::optional<Value> value = source_(absl::StrCat(prefix_, key));
  return value ? value : source_(key);
}

std::string Settings::FullName(std::string_view key) const {
  std::string name = absl::StrCat(prefix_, key);
  return !source_(name) && source_(key) ? std::string(key) : name;
}

bool Settings::Has(std::string_view key) const {
  return Find(key) && !IsNull(key);
}

bool Settings::IsNull(std::string_view key) const {
  const std::optional<Value> value = Find(key);
  return value && std::holds_alternative<Null>(*value);
}

bool Settings::IsSet(std::string_view key) const {
  const Value value = Find(key).value_or(Null{});
  const auto* integer = std::get_if<int64_t>(&value);
  const auto* number = std::get_if<double>(&value);
  return Has(key) && (integer == nullptr || *integer != 0) &&
         (number == nullptr || *number != 0);
}

template <typename T>
std::optional<T> Settings::Get(std::string_view key, std::string_view kind,
                               bool required) {
  const Value value = Find(key).value_or(Null{});
  if (const auto* exact = std::get_if<T>(&value)) return *exact;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    if constexpr (std::is_same_v<T, double>) return static_cast<T>(*integer);
    if constexpr (std::is_same_v<T, std::vector<int64_t>>) return T{*integer};
  }
  if constexpr (std::is_same_v<T, int64_t> ||
                std::is_same_v<T, std::vector<int64_t>>) {  // Such as 4096.0.
    const auto* number = std::get_if<double>(&value);
    if (number != nullptr && *number == std::floor(*number) &&
        std::abs(*number) <= std::numeric_limits<int>::max()) {
      return T{static_cast<int64_t>(*number)};
    }
  }
  if (!std::holds_alternative<Null>(value)) {
    Reject(key, absl::StrCat("must be ", kind));
  } else if (required) {
    Reject(key, "is missing");
  }
  return std::nullopt;
}

int Settings::InRange(std::string_view key, int64_t value, int min, int max) {
  if (value >= min && value <= max) return static_cast<int>(value);
  Reject(key,
         absl::StrCat("is ", value, ", but must be from ", min, " to ", max));
  return min;
}

int Settings::Count(std::string_view key, int max,
                    std::optional<int> fallback) {
  return InRange(
      key,
      Get<int64_t>(key, "an integer", !fallback).value_or(fallback.value_or(1)),
      1, max);
}

int Settings::CountOrZero(std::string_view key, int max, int fallback) {
  return InRange(key, Get<int64_t>(key, "an integer", false).value_or(fallback),
                 0, max);
}

std::vector<int> Settings::Counts(std::string_view key, int size, int max,
                                  int fallback) {
  const std::vector<int64_t> listed = Ints(key);
  std::vector<int> counts(size, fallback);
  if (listed.empty()) return counts;
  if (listed.size() > 1 && std::ssize(listed) != size) {
    Reject(key, absl::StrCat("has ", listed.size(), " values, but must have ",
                             size));
  }
  for (int i = 0; i < size; ++i) {
    counts[i] = InRange(key, listed[i % listed.size()], 1, max);
  }
  return counts;
}

double Settings::Positive(std::string_view key,
                          std::optional<double> fallback) {
  const double number =
      Get<double>(key, "a number", !fallback).value_or(fallback.value_or(1));
  if (number >= std::numeric_limits<float>::min() &&
      number <= std::numeric_limits<float>::max()) {
    return number;
  }
  Reject(key, absl::StrCat("is ", number, ", but must be a positive float"));
  return 1;
}

double Settings::Number(std::string_view key, double fallback) {
  return Get<double>(key, "a number", false).value_or(fallback);
}

bool Settings::Flag(std::string_view key, bool fallback) {
  return Get<bool>(key, "true or false", false).value_or(fallback);
}

bool Settings::IsTrue(std::string_view key, bool fallback) {
  return Item(key, 0, fallback ? 1 : 0) != 0;
}

double Settings::Item(std::string_view key, int index, double fallback) {
  const std::string own = Find(absl::StrCat(key, ".0"))
                              ? absl::StrCat(key, ".", index)
                              : std::string(key);
  if (!Find(own) && Has(key)) Reject(key, absl::StrCat("has no item ", index));
  const Value value = Find(own).value_or(Null{});
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  return Number(own, fallback);
}

std::string Settings::Text(std::string_view key) {
  return Get<std::string>(key, "a string", false).value_or("");
}

std::string Settings::Name(std::string_view key,
                           std::optional<std::string_view> fallback) {
  constexpr size_t kMaxBytes = 80;
  return absl::CHexEscape(Get<std::string>(key, "a string", !fallback)
                              .value_or(std::string(fallback.value_or("")))
                              .substr(0, kMaxBytes));
}

std::vector<int64_t> Settings::Ints(std::string_view key) {
  return Get<std::vector<int64_t>>(key, "a list of integers", false)
      .value_or(std::vector<int64_t>());
}

void Settings::Reject(std::string_view key, std::string_view problem) {
  status_.Update(absl::InvalidArgumentError(
      absl::StrCat(file_, ": ", FullName(key), " ", problem)));
}

void Settings::Refuse(std::string_view key, std::string_view feature) {
  status_.Update(absl::UnimplementedError(absl::StrCat(
      file_, ": ", feature, " (", FullName(key), ") is not supported")));
}

}  // namespace amoeba
