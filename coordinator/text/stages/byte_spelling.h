#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_BYTE_SPELLING_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_BYTE_SPELLING_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace amoeba {

// The two ways in which vocabularies, which are text, spell arbitrary bytes.

// Byte-level vocabularies write every byte as one printable character.
std::string ToByteLevel(std::string_view bytes);
// Returns nothing if `piece` has a character from outside that alphabet.
std::optional<std::string> FromByteLevel(std::string_view piece);

// Others fall back on pieces such as "<0x0A>" for characters that they lack.
std::string ToBytePiece(uint8_t byte);
std::optional<char> FromBytePiece(std::string_view piece);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_BYTE_SPELLING_H_
