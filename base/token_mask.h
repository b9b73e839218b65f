#ifndef AMOEBA_BASE_TOKEN_MASK_H_
#define AMOEBA_BASE_TOKEN_MASK_H_

#include <cstdint>
#include <string>

namespace amoeba {

// The tokens that may come next, a bit for each, from the lowest bit of the
// first byte. It is a whole number of 32-bit words, whose spare bits are clear.
using TokenMask = std::string;

constexpr int TokenMaskBytes(int vocab_size) {
  return (vocab_size + 31) / 32 * 4;
}

inline bool Allows(const TokenMask& mask, int32_t token) {
  return (mask[token / 8] >> token % 8 & 1) != 0;
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_TOKEN_MASK_H_
