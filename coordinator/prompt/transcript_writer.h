#ifndef AMOEBA_COORDINATOR_PROMPT_TRANSCRIPT_WRITER_H_
#define AMOEBA_COORDINATOR_PROMPT_TRANSCRIPT_WRITER_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/json.h"
#include "coordinator/prompt/transcript.h"
#include "coordinator/text/jinja/template.h"
#include "coordinator/text/marked_text.h"

namespace amoeba {

// The limit on steps alone would let one request take a core for seconds.
inline constexpr absl::Duration kMaxRenderTime = absl::Milliseconds(500);

// Whether a turn's `preamble` has a place in what this template writes.
bool TakesPreambles(std::string_view source);

// Runs a template once on a transcript as it is. Safe to use from any thread.
class TranscriptWriter {
 public:
  // `special_tokens` are variables such as "bos_token".
  TranscriptWriter(std::unique_ptr<const jinja::Template> parsed,
                   const std::map<std::string, std::string>& special_tokens);

  // Some templates raise if a message spells their markup. With `hide_markup`,
  // they print it but cannot find it.
  absl::StatusOr<MarkedText> Write(const Transcript& transcript,
                                   bool hide_markup = false) const;

 private:
  std::unique_ptr<const jinja::Template> parsed_;
  OrderedJson defaults_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_TRANSCRIPT_WRITER_H_
