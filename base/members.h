// Walks the members of a struct, so that no list of them has to be kept in
// step.
#ifndef AMOEBA_BASE_MEMBERS_H_
#define AMOEBA_BASE_MEMBERS_H_

#include <cstddef>
#include <tuple>
#include <type_traits>

namespace amoeba {
namespace members_internal {

struct Anything {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

// The most initialisers that `T` takes.
template <typename T, typename... Given>
constexpr size_t CountMembers() {
  if constexpr (requires { T{Given{}..., Anything{}}; }) {
    return CountMembers<T, Given..., Anything>();
  } else {
    return sizeof...(Given);
  }
}

}  // namespace members_internal

// A tuple of references to the members of a plain struct, in order.
template <typename T>
auto Members(T& whole) {
  constexpr size_t kCount =
      members_internal::CountMembers<std::remove_const_t<T>>();
  static_assert(kCount >= 1 && kCount <= 24);
#define AMOEBA_TIE_MEMBERS(count, ...) \
  if constexpr (kCount == (count)) {   \
    auto& [__VA_ARGS__] = whole;       \
    return std::tie(__VA_ARGS__);      \
  }
  AMOEBA_TIE_MEMBERS(1, a)
  AMOEBA_TIE_MEMBERS(2, a, b)
  AMOEBA_TIE_MEMBERS(3, a, b, c)
  AMOEBA_TIE_MEMBERS(4, a, b, c, d)
  AMOEBA_TIE_MEMBERS(5, a, b, c, d, e)
  AMOEBA_TIE_MEMBERS(6, a, b, c, d, e, f)
  AMOEBA_TIE_MEMBERS(7, a, b, c, d, e, f, g)
  AMOEBA_TIE_MEMBERS(8, a, b, c, d, e, f, g, h)
  AMOEBA_TIE_MEMBERS(9, a, b, c, d, e, f, g, h, i)
  AMOEBA_TIE_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
  AMOEBA_TIE_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
  AMOEBA_TIE_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  AMOEBA_TIE_MEMBERS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  AMOEBA_TIE_MEMBERS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  AMOEBA_TIE_MEMBERS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  AMOEBA_TIE_MEMBERS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  AMOEBA_TIE_MEMBERS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  AMOEBA_TIE_MEMBERS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  AMOEBA_TIE_MEMBERS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r,
                     s)
  AMOEBA_TIE_MEMBERS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r,
                     s, t)
  AMOEBA_TIE_MEMBERS(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r,
                     s, t, u)
  AMOEBA_TIE_MEMBERS(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r,
                     s, t, u, v)
  AMOEBA_TIE_MEMBERS(23, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r,
                     s, t, u, v, w)
  AMOEBA_TIE_MEMBERS(24, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r,
                     s, t, u, v, w, x)
#undef AMOEBA_TIE_MEMBERS
}

// Calls `visit(index, member)` for each.
template <typename T, typename Visit>
void ForEachMember(T& whole, const Visit& visit) {
  int index = 0;
  std::apply([&](auto&... member) { (visit(index++, member), ...); },
             Members(whole));
}

// Whether `T` is made from `Template`, as `std::vector<int>` is from
// `std::vector`.
template <typename T, template <typename...> typename Template>
inline constexpr bool kIsA = false;
template <template <typename...> typename Template, typename... Arguments>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

}  // namespace amoeba

#endif  // AMOEBA_BASE_MEMBERS_H_
