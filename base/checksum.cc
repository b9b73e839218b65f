#include "base/checksum.h"

#include <glog/logging.h>

#include <bit>
#include <cstring>

namespace amoeba {
namespace {

// One-to-one in either argument, so damage within one word always shows. The
// factors are odd, from the fractions of the golden ratio and the root of 3.
uint64_t Mix(uint64_t state, uint64_t word) {
  return std::rotl(state + word * 0x9E3779B97F4A7C15, 29) * 0xBB67AE8584CAA73B;
}

}  // namespace

uint64_t Checksum::Of(std::string_view text) {
  Checksum sum(1);
  sum.Add(std::as_bytes(std::span(text)));
  return sum.value();
}

void Checksum::Add(std::span<const std::byte> part) {
  CHECK_EQ(bytes_ % kStripeBytes, 0u);
  bytes_ += part.size();
  auto [a, b, c, d] = lanes_;
  const auto add_stripe = [&](const std::byte* bytes, size_t count) {
    decltype(lanes_) words = {};
    std::memcpy(words.data(), bytes, count);
    a = Mix(a, words[0]);
    b = Mix(b, words[1]);
    c = Mix(c, words[2]);
    d = Mix(d, words[3]);
  };
  for (; part.size() >= kStripeBytes; part = part.subspan(kStripeBytes)) {
    add_stripe(part.data(), kStripeBytes);
  }
  if (!part.empty()) add_stripe(part.data(), part.size());
  lanes_ = {a, b, c, d};
}

uint64_t Checksum::value() const {
  uint64_t sum = bytes_;
  for (const uint64_t lane : lanes_) sum = Mix(sum, lane);
  return sum;
}

}  // namespace amoeba
