#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_VOCABULARY_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_VOCABULARY_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

namespace amoeba {

inline constexpr int32_t kMaxTokens = 1 << 20;
// Also bounds the work that encoding does at each position of a text.
inline constexpr size_t kMaxPieceBytes = 4096;

// The pieces of a tokenizer's model, as its files spell them. Immutable.
class Vocabulary {
 public:
  // `pieces` is indexed by id, and is empty where an id is unused. Of two equal
  // pieces, `Find` gives the later.
  static absl::StatusOr<std::shared_ptr<const Vocabulary>> Create(
      std::vector<std::string> pieces);

  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  int32_t size() const { return static_cast<int32_t>(pieces_.size()); }

  // Empty for an id that has no piece, in range or not.
  std::string_view Piece(int32_t id) const {
    return id >= 0 && id < size() ? pieces_[id] : std::string_view();
  }

  std::optional<int32_t> Find(std::string_view piece) const;

  // Appends the "<0x..>" piece of each of `bytes`. If one is missing, appends
  // nothing and returns false.
  bool AppendBytePieces(std::string_view bytes,
                        std::vector<int32_t>& ids) const;

 private:
  explicit Vocabulary(std::vector<std::string> pieces);

  std::vector<std::string> pieces_;
  absl::flat_hash_map<std::string_view, int32_t> ids_;  // Views of `pieces_`.
  std::array<std::optional<int32_t>, 256> byte_ids_;
};

// Fails, naming `id`, if it or the size of `piece` is past the limits above.
absl::Status CheckToken(int64_t id, std::string_view piece);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_VOCABULARY_H_
