#include "coordinator/page_pool.h"

#include <algorithm>
#include <ranges>

#include "glog/logging.h"

namespace amoeba {

int32_t PagePool::Take() {
  CHECK_GT(free(), 0);
  auto page = static_cast<int32_t>(pages_.size());
  if (!blank_.empty()) {
    page = blank_.top();
    blank_.pop();
  } else if (page < size_) {
    pages_.emplace_back();
  } else {
    page = idle_.front();
    idle_.pop_front();
    index_.erase(*pages_[page].key);
  }
  pages_[page] = {.holders = 1};
  return page;
}

void PagePool::Return(std::span<const int32_t> pages) {
  for (const int32_t id : std::views::reverse(pages)) {
    Page& page = pages_[id];
    if (--page.holders > 0) continue;
    if (page.key) {
      page.idle = idle_.insert(idle_.end(), id);
    } else {
      blank_.push(id);
    }
  }
}

int PagePool::Match(std::span<const int32_t> tokens) const {
  int count = 0;
  for (int32_t page = kStart; count < std::ssize(tokens) / kPageTokens;
       ++count) {
    const auto found = index_.find(KeyOf(page, tokens, count));
    if (found == index_.end()) break;
    page = found->second;
  }
  return count;
}

int PagePool::Reuse(std::span<const int32_t> tokens, int indexed,
                    std::vector<int32_t>& table) {
  for (; indexed < std::ssize(tokens) / kPageTokens; ++indexed) {
    const auto found = index_.find(
        KeyOf(indexed > 0 ? table[indexed - 1] : kStart, tokens, indexed));
    if (found == index_.end()) break;
    Page& page = pages_[found->second];
    if (page.holders++ == 0) idle_.erase(page.idle);
    if (indexed == std::ssize(table)) {
      table.push_back(found->second);
    } else {
      Return({&table[indexed], 1});
      table[indexed] = found->second;
    }
  }
  return indexed;
}

int PagePool::Index(std::span<const int32_t> tokens, int indexed,
                    std::vector<int32_t>& table) {
  // Once one page is new to the index, so are all that follow it.
  for (indexed = Reuse(tokens, indexed, table);
       indexed < std::ssize(tokens) / kPageTokens; ++indexed) {
    const Key key =
        KeyOf(indexed > 0 ? table[indexed - 1] : kStart, tokens, indexed);
    CHECK(index_.emplace(key, table[indexed]).second);
    pages_[table[indexed]].key = key;
  }
  return indexed;
}

PagePool::Key PagePool::KeyOf(int32_t before, std::span<const int32_t> tokens,
                              int page) {
  Key key = {before, {}};
  std::copy_n(&tokens[static_cast<size_t>(page) * kPageTokens], kPageTokens,
              key.second.begin());
  return key;
}

}  // namespace amoeba
