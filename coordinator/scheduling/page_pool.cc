#include "coordinator/scheduling/page_pool.h"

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
    Evict(page);
  }
  pages_[page] = {.holders = 1};
  return page;
}

void PagePool::Return(std::span<const int32_t> pages) {
  for (const int32_t id : std::views::reverse(pages)) {
    Page& page = pages_[id];
    if (--page.holders > 0) continue;
    if (page.node != nullptr) {
      page.idle = idle_.insert(idle_.end(), id);
    } else {
      blank_.push(id);
    }
  }
}

int PagePool::Match(std::span<const int32_t> tokens) const {
  int count = 0;
  for (int64_t before = root_; count < std::ssize(tokens) / kPageTokens;
       ++count) {
    const auto found = index_.find(KeyOf(before, tokens, count));
    if (found == index_.end() || (found->second.page == kNone && !restoring_)) {
      break;
    }
    before = found->second.id;
  }
  return count;
}

int PagePool::Reuse(std::span<const int32_t> tokens, int indexed,
                    std::vector<int32_t>& table) {
  for (; indexed < std::ssize(tokens) / kPageTokens; ++indexed) {
    const auto found = index_.find(KeyAfter(table, tokens, indexed));
    if (found == index_.end() || found->second.page == kNone) break;
    const int32_t id = found->second.page;
    if (pages_[id].holders++ == 0) idle_.erase(pages_[id].idle);
    if (indexed == std::ssize(table)) {
      table.push_back(id);
    } else {
      Return({&table[indexed], 1});
      table[indexed] = id;
    }
  }
  return indexed;
}

int PagePool::Index(std::span<const int32_t> tokens, int indexed,
                    std::vector<int32_t>& table) {
  // Once the index lacks one page, it lacks all that follow, though it may have
  // them in slots.
  for (indexed = Reuse(tokens, indexed, table);
       indexed < std::ssize(tokens) / kPageTokens; ++indexed) {
    Node& node =
        *index_.try_emplace(KeyAfter(table, tokens, indexed), Entry{next_id_++})
             .first;
    CHECK_EQ(node.second.page, kNone);
    node.second.page = table[indexed];
    pages_[table[indexed]].node = &node;
  }
  return indexed;
}

std::vector<int32_t> PagePool::Restore(std::span<const int32_t> tokens) {
  std::vector<int32_t> table;
  const int resident = Reuse(tokens, 0, table);
  // Taking a page may save another, which must not overwrite any of these.
  std::vector<Node*> spilled;
  int64_t before = table.empty() ? root_ : pages_[table.back()].node->second.id;
  for (int page = resident, end = Match(tokens); page < end; ++page) {
    Node& node = *index_.find(KeyOf(before, tokens, page));
    Slot& slot = slots_[node.second.slot];
    being_read_.splice(being_read_.begin(), turns_, slot.turn);
    slot.being_read = true;
    spilled.push_back(&node);
    before = node.second.id;
  }
  for (Node* node : spilled) {
    const int32_t page = table.emplace_back(Take());
    pages_[page].node = node;
    node->second.page = page;
    restores_.push_back({page, node->second.slot});
  }
  return table;
}

void PagePool::Withdraw(std::span<const int32_t> pages) {
  for (const int32_t page : pages) {
    CHECK_EQ(pages_[page].holders, 1);
    Forget(*pages_[page].node);
  }
}

std::vector<PageMove> PagePool::saves() const {
  std::vector<PageMove> moves;
  for (const auto& [slot, page] : saves_) moves.push_back({page, slot});
  return moves;
}

void PagePool::Settle(bool made) {
  while (!being_read_.empty()) {
    Slot& slot = slots_[being_read_.front()];
    slot.being_read = false;
    turns_.splice(slot.node != nullptr ? turns_.end() : turns_.begin(),
                  being_read_, slot.turn);
    if (!made && slot.node != nullptr) Forget(*slot.node);
  }
  for (const int32_t slot : std::views::keys(saves_)) {
    if (!made && slots_[slot].node != nullptr) Forget(*slots_[slot].node);
  }
  saves_.clear();
  restores_.clear();
}

PagePool::Key PagePool::KeyOf(int64_t before, std::span<const int32_t> tokens,
                              int page) {
  Key key = {before, {}};
  std::copy_n(&tokens[static_cast<size_t>(page) * kPageTokens], kPageTokens,
              key.second.begin());
  return key;
}

PagePool::Key PagePool::KeyAfter(std::span<const int32_t> table,
                                 std::span<const int32_t> tokens,
                                 int page) const {
  return KeyOf(page > 0 ? pages_[table[page - 1]].node->second.id : root_,
               tokens, page);
}

void PagePool::Evict(int32_t page) {
  Node& node = *pages_[page].node;
  Entry& entry = node.second;
  entry.page = kNone;
  if (entry.slot == kNone) {
    entry.slot = TakeSlot();
    if (entry.slot == kNone) return Forget(node);
    slots_[entry.slot].node = &node;
    saves_[entry.slot] = page;
  }
  turns_.splice(turns_.end(), turns_, slots_[entry.slot].turn);
}

int32_t PagePool::TakeSlot() {
  if (!saving_) return kNone;
  const bool has_empty =
      !turns_.empty() && slots_[turns_.front()].node == nullptr;
  if (!has_empty && std::ssize(slots_) < spill_slots_) {
    turns_.push_front(static_cast<int32_t>(slots_.size()));
    slots_.push_back({.turn = turns_.begin()});
  }
  if (turns_.empty()) return kNone;
  const int32_t slot = turns_.front();
  if (Node* node = std::exchange(slots_[slot].node, nullptr)) {
    node->second.slot = kNone;
    if (node->second.page == kNone) Forget(*node);
  }
  return slot;
}

void PagePool::Forget(Node& node) {
  const Entry& entry = node.second;
  if (entry.page != kNone) {
    Page& page = pages_[entry.page];
    page.node = nullptr;
    if (page.holders == 0) {
      idle_.erase(page.idle);
      blank_.push(entry.page);
    }
  }
  if (entry.slot != kNone) {
    Slot& slot = slots_[entry.slot];
    slot.node = nullptr;
    if (!slot.being_read) turns_.splice(turns_.begin(), turns_, slot.turn);
  }
  index_.erase(index_.find(node.first));
}

}  // namespace amoeba
