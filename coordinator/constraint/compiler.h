#ifndef AMOEBA_COORDINATOR_CONSTRAINT_COMPILER_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_COMPILER_H_

#include <functional>
#include <memory>

#include "coordinator/serving/guide.h"

namespace amoeba {

// Compiles forms with XGrammar, within limits of time and memory, and keeps the
// latest. `vocabulary` is called once, when the first form comes.
std::unique_ptr<GuideMaker> MakeGrammarCompiler(
    std::function<GrammarVocabulary()> vocabulary);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_COMPILER_H_
