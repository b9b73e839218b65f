#include "coordinator/text/stages/decoders.h"

#include <optional>
#include <utility>

#include "absl/strings/str_replace.h"
#include "coordinator/text/stages/byte_spelling.h"

namespace amoeba {

DecodeStep ByteLevelDecoder() {
  // Added tokens are spelled plainly, and so may be outside the alphabet.
  return [](const std::string& piece, bool) {
    return FromByteLevel(piece).value_or(piece);
  };
}

DecodeStep ByteFallbackDecoder() {
  return [](const std::string& piece, bool) {
    const std::optional<char> byte = FromBytePiece(piece);
    return byte ? std::string(1, *byte) : piece;
  };
}

DecodeStep ReplaceDecoder(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to)](const std::string& piece,
                                                      bool) {
    return absl::StrReplaceAll(piece, {{from, to}});
  };
}

DecodeStep MetaspaceDecoder(std::string mark, bool drop_in_first) {
  return [mark = std::move(mark), drop_in_first](const std::string& piece,
                                                 bool is_first) {
    return absl::StrReplaceAll(piece,
                               {{mark, drop_in_first && is_first ? "" : " "}});
  };
}

DecodeStep StripFirstDecoder(std::string prefix) {
  return [prefix = std::move(prefix)](std::string piece, bool is_first) {
    if (is_first && piece.starts_with(prefix)) piece.erase(0, prefix.size());
    return piece;
  };
}

DecodeStep SpacedDecoder() {
  return [](const std::string& piece, bool is_first) {
    return is_first ? piece : " " + piece;
  };
}

std::vector<DecodeStep> SentencePieceDecoder(bool has_prefix) {
  std::vector<DecodeStep> steps = {ReplaceDecoder(std::string(kSpaceMark), " "),
                                   ByteFallbackDecoder()};
  if (has_prefix) steps.push_back(StripFirstDecoder(" "));
  return steps;
}

}  // namespace amoeba
