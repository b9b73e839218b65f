#include "coordinator/text/stages/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

struct Rule {
  int32_t rank;  // Lower goes first.
  int32_t result;
};
using Rules = absl::flat_hash_map<uint64_t, Rule>;

uint64_t Pack(int32_t high, int32_t low) {
  return uint64_t{static_cast<uint32_t>(high)} << 32 |
         static_cast<uint32_t>(low);
}

class Bpe {
 public:
  Bpe(std::shared_ptr<const Vocabulary> vocabulary, Rules rules,
      const BpeOptions& options)
      : vocabulary_(std::move(vocabulary)),
        rules_(std::move(rules)),
        options_(options) {}

  absl::Status operator()(std::string_view word,
                          std::vector<int32_t>& ids) const {
    if (const auto whole =
            options_.ignore_merges ? vocabulary_->Find(word) : std::nullopt) {
      ids.push_back(*whole);
      return absl::OkStatus();
    }
    const size_t start = ids.size();
    AppendChars(word, ids);
    ids.resize(start + MergeInPlace(std::span(ids).subspan(start)));
    return absl::OkStatus();
  }

 private:
  static constexpr int32_t kGone = -1;

  void AppendChars(std::string_view word, std::vector<int32_t>& ids) const {
    bool after_unknown = false;
    for (const std::string_view character : Chars(word)) {
      const std::optional<int32_t> id = vocabulary_->Find(character);
      if (id) ids.push_back(*id);
      const bool known = id || (options_.byte_fallback &&
                                vocabulary_->AppendBytePieces(character, ids));
      if (!known && options_.unknown &&
          !(options_.fuse_unknown && after_unknown)) {
        ids.push_back(*options_.unknown);
      }
      after_unknown = !known;
    }
  }

  // Leaves the result at the front of `ids`, and returns its length.
  size_t MergeInPlace(std::span<int32_t> ids) const {
    const auto size = static_cast<int32_t>(ids.size());
    if (size < 2) return size;
    struct Link {
      int32_t previous;
      int32_t next;
    };
    std::vector<Link> links(size);
    const auto rule_at = [&](int32_t left) -> const Rule* {
      if (left < 0 || links[left].next == size) return nullptr;
      const auto found = rules_.find(Pack(ids[left], ids[links[left].next]));
      return found == rules_.end() ? nullptr : &found->second;
    };
    // Holds (rank, position). An entry is stale once its pair has changed.
    std::vector<uint64_t> storage;
    storage.reserve(size);
    std::priority_queue queue(std::greater<>(), std::move(storage));
    const auto offer = [&](int32_t left) {
      if (const Rule* rule = rule_at(left)) queue.push(Pack(rule->rank, left));
    };
    for (int32_t i = 0; i < size; ++i) {
      links[i] = {i - 1, i + 1};
      offer(i);
    }
    while (!queue.empty()) {
      const uint64_t entry = queue.top();
      queue.pop();
      const auto left = static_cast<int32_t>(entry);
      const Rule* rule = rule_at(left);
      if (rule == nullptr || Pack(rule->rank, left) != entry) continue;
      const int32_t right = links[left].next;
      ids[left] = rule->result;
      ids[right] = kGone;
      links[left].next = links[right].next;
      if (links[left].next < size) links[links[left].next].previous = left;
      offer(links[left].previous);
      offer(left);
    }
    return std::remove(ids.begin(), ids.end(), kGone) - ids.begin();
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  Rules rules_;
  BpeOptions options_;
};

// The key in `Rules` for the two sides of a cut, if both are pieces.
std::optional<uint64_t> FindPair(const Vocabulary& vocabulary,
                                 std::string_view joined, size_t cut) {
  const std::optional<int32_t> left = vocabulary.Find(joined.substr(0, cut));
  if (!left) return std::nullopt;
  const std::optional<int32_t> right = vocabulary.Find(joined.substr(cut));
  if (!right) return std::nullopt;
  return Pack(*left, *right);
}

std::string Quote(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text.substr(0, 80)), "\"");
}

}  // namespace

absl::StatusOr<Merge> ParseMerge(std::string_view line) {
  const size_t space = line.find(' ', 1);
  if (space == std::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the merge ", Quote(line), " is not two pieces with a space between"));
  }
  return Merge{absl::StrCat(line.substr(0, space), line.substr(space + 1)),
               space};
}

absl::StatusOr<WordModel> BpeFromMerges(
    std::shared_ptr<const Vocabulary> vocabulary, std::span<const Merge> merges,
    const BpeOptions& options) {
  Rules rules;
  rules.reserve(merges.size());
  int32_t rank = 0;
  for (const auto& [joined, left_size] : merges) {
    const std::optional<uint64_t> pair =
        FindPair(*vocabulary, joined, left_size);
    const std::optional<int32_t> result = vocabulary->Find(joined);
    if (!pair || !result) {
      return absl::DataLossError(
          absl::StrCat("the merge of ", Quote(joined.substr(0, left_size)),
                       " and ", Quote(joined.substr(left_size)),
                       " needs a piece that is not in the vocabulary"));
    }
    rules[*pair] = {rank++, *result};
  }
  return Bpe(std::move(vocabulary), std::move(rules), options);
}

WordModel BpeFromScores(std::shared_ptr<const Vocabulary> vocabulary,
                        std::span<const float> scores,
                        const BpeOptions& options) {
  std::vector<float> sorted(scores.begin(), scores.end());
  std::ranges::sort(sorted, std::greater<>());
  Rules rules;
  for (int32_t id = 0; id < vocabulary->size(); ++id) {
    // Equal scores share a rank, so that the leftmost pair goes first.
    const auto rank = static_cast<int32_t>(
        std::ranges::lower_bound(sorted, scores[id], std::greater<>()) -
        sorted.begin());
    const std::string_view piece = vocabulary->Piece(id);
    for (size_t cut = 1; cut < piece.size(); ++cut) {
      if (const auto pair = FindPair(*vocabulary, piece, cut)) {
        rules[*pair] = {rank, id};
      }
    }
  }
  return Bpe(std::move(vocabulary), std::move(rules), options);
}

}  // namespace amoeba
