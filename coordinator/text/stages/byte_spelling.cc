#include "coordinator/text/stages/byte_spelling.h"

#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

// Printable Latin-1 stands for itself; the other 68 bytes follow from U+0100.
constexpr std::array<char32_t, 256> kCharOfByte = [] {
  std::array<char32_t, 256> chars{};
  char32_t next = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable =
        (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    chars[byte] = printable ? byte : next++;
  }
  return chars;
}();

constexpr std::array<int, 256 + 68> kByteOfChar = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string ToByteLevel(std::string_view bytes) {
  std::string piece;
  for (const char byte : bytes) {
    AppendChar(kCharOfByte[static_cast<uint8_t>(byte)], piece);
  }
  return piece;
}

std::optional<std::string> FromByteLevel(std::string_view piece) {
  std::string bytes;
  for (const std::string_view character : Chars(piece)) {
    const char32_t code = CodePoint(character);
    if (code >= kByteOfChar.size() || kByteOfChar[code] < 0) return {};
    bytes += static_cast<char>(kByteOfChar[code]);
  }
  return bytes;
}

std::string ToBytePiece(uint8_t byte) {
  return absl::StrFormat("<0x%02X>", byte);
}

std::optional<char> FromBytePiece(std::string_view piece) {
  int byte = 0;
  if (piece.size() != 6 || !piece.starts_with("<0x") || piece.back() != '>' ||
      !absl::SimpleHexAtoi(piece.substr(1, 4), &byte)) {
    return {};
  }
  return static_cast<char>(byte);
}

}  // namespace amoeba
