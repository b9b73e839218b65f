#ifndef AMOEBA_COORDINATOR_TEXT_CLEAN_UP_H_
#define AMOEBA_COORDINATOR_TEXT_CLEAN_UP_H_

#include <memory>

#include "coordinator/text/tokenizer.h"

namespace amoeba {

// `tokenizer`, but decoding drops the spaces before English punctuation and
// contractions, as `clean_up_tokenization_spaces` does in transformers. What
// may begin such a case is held back until that is settled.
std::unique_ptr<Tokenizer> WithSpacesCleanedUp(
    std::unique_ptr<Tokenizer> tokenizer);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_CLEAN_UP_H_
