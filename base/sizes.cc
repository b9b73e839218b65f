#include "base/sizes.h"

#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace amoeba {
namespace {

constexpr std::string_view kPrefixes = "KMGTP";
// A double holds every whole number up to here.
constexpr int64_t kMaxSize = int64_t{1} << 53;

// `unit` is in upper case and not empty.
std::optional<double> BytesPerUnit(std::string_view unit) {
  if (unit == "B") return 1;
  const size_t index = kPrefixes.find(unit.front());
  if (index == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit == "B") return std::pow(1000, index + 1);
  if (unit.empty() || unit == "I" || unit == "IB") {
    return std::pow(1024, index + 1);
  }
  return std::nullopt;
}

absl::StatusOr<int64_t> Parse(std::string_view text, int64_t available_bytes,
                              bool takes_zero) {
  const auto refuse = [text](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", text, "\" ", why,
        ". Write a size such as 8GiB or 500MB, or a fraction of what is "
        "available such as 0.75."));
  };
  const std::string_view trimmed = absl::StripAsciiWhitespace(text);
  const char* end = trimmed.data() + trimmed.size();
  double number = 0;
  const auto [rest, error] = std::from_chars(trimmed.data(), end, number);
  if (error != std::errc() || !std::isfinite(number)) {
    return refuse("is not a size");
  }
  if (number == 0 && takes_zero) return 0;
  if (number <= 0) return refuse("is not above zero");

  const std::string unit = absl::AsciiStrToUpper(
      absl::StripAsciiWhitespace(std::string_view(rest, end)));
  double bytes = 0;
  if (unit.empty()) {
    if (number > 1)
      return refuse("has no unit, and is too much for a fraction");
    bytes = number * static_cast<double>(available_bytes);
  } else if (unit == "%") {
    if (number > 100) return refuse("is more than 100%");
    bytes = number / 100 * static_cast<double>(available_bytes);
  } else if (const std::optional<double> scale = BytesPerUnit(unit)) {
    bytes = number * *scale;
  } else if (unit.front() == ',') {
    return refuse("has a comma, which could mark decimals or thousands");
  } else {
    return refuse("has an unknown unit");
  }
  if (bytes < 1) return refuse("is less than one byte");
  if (bytes > kMaxSize) {
    return refuse(absl::StrCat("is more than ", FormatSize(kMaxSize)));
  }
  return std::llround(bytes);
}

}  // namespace

absl::StatusOr<int64_t> ParseSize(std::string_view text,
                                  int64_t available_bytes) {
  return Parse(text, available_bytes, /*takes_zero=*/false);
}

absl::StatusOr<int64_t> ParseBudget(std::string_view text,
                                    int64_t available_bytes) {
  return Parse(text, available_bytes, /*takes_zero=*/true);
}

std::string FormatSize(int64_t bytes) {
  if (std::abs(bytes) < 1024) return absl::StrCat(bytes, " B");
  double value = static_cast<double>(bytes) / 1024;
  size_t index = 0;
  // From 1023.95 on, the number would print as 1024.0.
  for (; std::abs(value) >= 1023.95 && index + 1 < kPrefixes.size(); ++index) {
    value /= 1024;
  }
  return absl::StrFormat("%.1f %ciB", value, kPrefixes[index]);
}

}  // namespace amoeba
