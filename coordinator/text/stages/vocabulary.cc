#include "coordinator/text/stages/vocabulary.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/stages/byte_spelling.h"

namespace amoeba {

absl::Status CheckToken(int64_t id, std::string_view piece) {
  if (id < 0 || id >= kMaxTokens) {
    return absl::InvalidArgumentError(absl::StrCat(
        "token id ", id, " is outside the limits of 0 to ", kMaxTokens - 1));
  }
  if (piece.size() > kMaxPieceBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("token ", id, " is longer than the limit of ",
                     kMaxPieceBytes, " bytes"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Vocabulary>> Vocabulary::Create(
    std::vector<std::string> pieces) {
  if (pieces.empty()) {
    return absl::InvalidArgumentError("the vocabulary is empty");
  }
  for (int64_t id = 0; id < std::ssize(pieces); ++id) {
    ABSL_RETURN_IF_ERROR(CheckToken(id, pieces[id]));
  }
  return std::shared_ptr<const Vocabulary>(new Vocabulary(std::move(pieces)));
}

Vocabulary::Vocabulary(std::vector<std::string> pieces)
    : pieces_(std::move(pieces)) {
  ids_.reserve(pieces_.size());
  for (int32_t id = 0; id < size(); ++id) {
    if (!pieces_[id].empty()) ids_[std::string_view(pieces_[id])] = id;
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = Find(ToBytePiece(byte));
  }
}

std::optional<int32_t> Vocabulary::Find(std::string_view piece) const {
  const auto found = ids_.find(piece);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

bool Vocabulary::AppendBytePieces(std::string_view bytes,
                                  std::vector<int32_t>& ids) const {
  const size_t before = ids.size();
  for (const char byte : bytes) {
    const std::optional<int32_t> id = byte_ids_[static_cast<uint8_t>(byte)];
    if (!id) {
      ids.resize(before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

}  // namespace amoeba
