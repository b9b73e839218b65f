#include "coordinator/scheduling/memory/prefix_chain.h"

#include <openssl/sha.h>

#include <algorithm>
#include <ranges>
#include <string>

#include "base/tensor.h"

namespace amoeba {
namespace {

// `kind` keeps a scope from posing as a page.
PrefixDigest Hash(char kind, std::span<const std::byte> first,
                  std::span<const std::byte> second = {}) {
  std::string text(1, kind);
  for (const auto& part : {first, second}) {
    text.append(reinterpret_cast<const char*>(part.data()), part.size());
  }
  PrefixDigest digest;
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(),
         digest.data());
  return digest;
}

}  // namespace

PrefixChain::PrefixChain(std::string_view scope)
    : digests_{Hash('s', std::as_bytes(std::span(scope)))} {}

void PrefixChain::Extend(std::span<const int32_t> tokens) {
  while (pages() < std::ssize(tokens) / kPageTokens) {
    const auto page =
        tokens.subspan(static_cast<size_t>(pages()) * kPageTokens, kPageTokens);
    digests_.push_back(Hash('p', std::as_bytes(std::span(digests_.back())),
                            std::as_bytes(page)));
  }
}

int PrefixChain::SharedPages(const PrefixChain& other) const {
  const auto counts = std::views::iota(1, std::min(pages(), other.pages()) + 1);
  const auto differs = std::ranges::partition_point(
      counts, [&](int count) { return digests_[count] == other[count]; });
  return static_cast<int>(differs - counts.begin());
}

}  // namespace amoeba
