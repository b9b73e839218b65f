#ifndef AMOEBA_BASE_ROUND_H_
#define AMOEBA_BASE_ROUND_H_

namespace amoeba {

template <typename T, typename U>
constexpr T CeilDiv(T value, U divisor) {
  return static_cast<T>((value + divisor - 1) / divisor);
}

template <typename T, typename U>
constexpr T RoundUp(T value, U multiple) {
  return static_cast<T>(CeilDiv(value, multiple) * multiple);
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_ROUND_H_
