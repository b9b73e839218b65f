#ifndef AMOEBA_BASE_CHECKSUM_H_
#define AMOEBA_BASE_CHECKSUM_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace amoeba {

// A 64-bit sum that finds damage, not forgery. Files hold it, so it must never
// change. It keeps up with memory, which the packaged Abseil's CRC does not.
class Checksum {
 public:
  static constexpr int kStripeBytes = 32;

  static uint64_t Of(std::string_view text);

  explicit Checksum(uint64_t seed) : lanes_{seed, seed, seed, seed} {}

  // Every part but the last must be whole stripes.
  void Add(std::span<const std::byte> part);
  uint64_t value() const;

 private:
  std::array<uint64_t, kStripeBytes / 8> lanes_;
  uint64_t bytes_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_BASE_CHECKSUM_H_
