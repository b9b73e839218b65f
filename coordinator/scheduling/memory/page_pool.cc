#include "coordinator/scheduling/memory/page_pool.h"

#include <ranges>

#include "glog/logging.h"

namespace amoeba {

int32_t PagePool::Take() {
  CHECK_GT(free(), 0);
  for (int i = 0; i < 2 && std::ssize(idle_) > prefix_pages_; ++i)
    EvictOldest();
  if (blank_.empty() &&
      (reach() == size_ || std::ssize(idle_) == prefix_pages_))
    EvictOldest();
  if (blank_.empty()) {
    blank_.insert(reach());
    pages_.emplace_back();
  }
  const int32_t page = blank_.extract(blank_.begin()).value();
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
      blank_.insert(id);
    }
  }
}

void PagePool::ReturnExpendable(int32_t id) {
  Return({&id, 1});
  Page& page = pages_[id];
  if (page.holders > 0 || page.node == nullptr) return;
  page.expendable = true;
  idle_.splice(idle_.begin(), idle_, page.idle);
}

bool PagePool::Has(const PageKey& key) const {
  const auto found = index_.find(key);
  return disk_.Has(key) ||
         (found != index_.end() && (found->second.page != kNone || restoring_));
}

bool PagePool::IsHeld(const PageKey& key) const {
  const auto found = index_.find(key);
  return found != index_.end() && found->second.page != kNone &&
         pages_[found->second.page].holders > 0;
}

int32_t PagePool::PageOf(const PageKey& key) const {
  const auto found = index_.find(key);
  const bool is_here = found != index_.end() && found->second.page != kNone &&
                       !pages_[found->second.page].arriving;
  return is_here ? found->second.page : NamedPage::kNoPage;
}

std::vector<int32_t> PagePool::Acquire(std::span<const PageKey> keys) {
  // Taking a page evicts and saves another, which must harm none of these.
  std::vector<Node*> nodes;
  for (const PageKey& key : keys) {
    const Entry& entry =
        nodes.emplace_back(&*index_.try_emplace(key).first)->second;
    if (entry.page != kNone) {
      Hold(entry.page);
    } else if (entry.slot != kNone) {
      being_read_.splice(being_read_.begin(), turns_, slots_[entry.slot].turn);
      slots_[entry.slot].being_read = true;
    }
  }
  std::vector<int32_t> pages;
  for (Node* node : nodes) {
    Entry& entry = node->second;
    if (entry.page == kNone) {
      entry.page = Take();
      pages_[entry.page].node = node;
      pages_[entry.page].arriving = true;
      if (entry.slot != kNone) {
        restores_.push_back({entry.page, entry.slot});
      } else {
        loads_.emplace_back(node->first, entry.page);
      }
    }
    pages.push_back(entry.page);
  }
  return pages;
}

int32_t PagePool::Publish(const PageKey& key, int32_t page) {
  Node& node = *index_.try_emplace(key).first;
  if (node.second.page == kNone) {
    node.second.page = page;
    pages_[page].node = &node;
  } else {
    Hold(node.second.page);
    Return({&page, 1});
  }
  return node.second.page;
}

void PagePool::Withdraw(const PageKey& key) {
  if (const auto found = index_.find(key); found != index_.end())
    Forget(*found);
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
  for (const PageMove& move : restores_) pages_[move.page].arriving = false;
  for (const auto& [key, page] : loads_) {
    pages_[page].arriving = false;
    if (!made) Withdraw(key);
  }
  saves_.clear();
  restores_.clear();
  loads_.clear();
  while (blank_.erase(reach() - 1) > 0) pages_.pop_back();
}

void PagePool::Hold(int32_t id) {
  Page& page = pages_[id];
  if (page.holders++ == 0) idle_.erase(page.idle);
  page.expendable = false;
}

void PagePool::EvictOldest() {
  const int32_t page = idle_.front();
  idle_.pop_front();
  blank_.insert(page);
  Node& node = *std::exchange(pages_[page].node, nullptr);
  Entry& entry = node.second;
  entry.page = kNone;
  if (pages_[page].arriving) {
    std::erase_if(loads_,
                  [&](const auto& load) { return load.second == page; });
    std::erase_if(restores_,
                  [&](const PageMove& move) { return move.page == page; });
  }
  if (entry.slot == kNone) {
    if (!pages_[page].expendable && !pages_[page].arriving &&
        !disk_.Has(node.first))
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
      blank_.insert(entry.page);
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
