#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_TRIE_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_TRIE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace amoeba {

// Maps byte strings to values, and finds all those that a text starts with.
class Trie {
 public:
  // Replaces any value that `key` has. `value` is not negative.
  void Insert(std::string_view key, int32_t value) {
    int32_t node = 0;
    for (const char byte : key) {
      const auto [edge, is_new] = edges_.try_emplace(
          Edge(node, byte), static_cast<int32_t>(values_.size()));
      if (is_new) values_.push_back(-1);
      node = edge->second;
    }
    values_[node] = value;
  }

  // Calls `visit(size, value)` for each key but the empty one, shortest first.
  template <typename Visitor>
  void ForEachPrefix(std::string_view text, Visitor visit) const {
    int32_t node = 0;
    for (size_t i = 0; i < text.size(); ++i) {
      const auto edge = edges_.find(Edge(node, text[i]));
      if (edge == edges_.end()) return;
      node = edge->second;
      if (values_[node] >= 0) visit(i + 1, values_[node]);
    }
  }

 private:
  static int64_t Edge(int32_t node, char byte) {
    return int64_t{node} << 8 | static_cast<uint8_t>(byte);
  }

  absl::flat_hash_map<int64_t, int32_t> edges_;
  std::vector<int32_t> values_ = {-1};  // By node; the root is node 0.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_TRIE_H_
