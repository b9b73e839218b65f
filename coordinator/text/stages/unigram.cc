#include "coordinator/text/stages/unigram.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "coordinator/text/stages/trie.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

// How far below the worst piece sentencepiece scores an unknown character.
constexpr double kUnknownPenalty = 10;

class Unigram {
 public:
  Unigram(std::shared_ptr<const Vocabulary> vocabulary,
          std::vector<double> scores, std::optional<int32_t> unknown,
          bool byte_fallback)
      : vocabulary_(std::move(vocabulary)),
        scores_(std::move(scores)),
        unknown_score_(std::ranges::min(scores_) - kUnknownPenalty),
        unknown_(unknown.value_or(-1)),
        byte_fallback_(byte_fallback) {
    for (int32_t id = 0; id < vocabulary_->size(); ++id) {
      pieces_.Insert(vocabulary_->Piece(id), id);
    }
  }

  absl::Status operator()(std::string_view word,
                          std::vector<int32_t>& ids) const {
    for (const Step& step : BestPath(word)) {
      const std::string_view text = word.substr(0, step.size);
      word.remove_prefix(step.size);
      if (step.id == unknown_ && byte_fallback_ &&
          text != vocabulary_->Piece(unknown_) &&
          vocabulary_->AppendBytePieces(text, ids)) {
        continue;
      }
      if (step.id < 0) {
        return absl::InvalidArgumentError(absl::StrCat(
            "the tokenizer has no token for \"", FirstChar(text), "\""));
      }
      ids.push_back(step.id);
    }
    return absl::OkStatus();
  }

 private:
  // The last piece of the best path to some position, and that path's score.
  struct Step {
    double score = 0;
    int32_t id = 0;
    uint32_t size = 0;  // Zero until a path is found.
  };

  // Viterbi's algorithm. Runs of unknown characters come out as one step.
  std::vector<Step> BestPath(std::string_view word) const {
    std::vector<Step> best(word.size() + 1);
    size_t start = 0;
    const auto offer = [&](size_t size, int32_t id, double score) {
      Step& step = best[start + size];
      score += best[start].score;
      if (step.size == 0 || score > step.score) {
        step = {score, id, static_cast<uint32_t>(size)};
      }
    };
    for (const std::string_view character : Chars(word)) {
      bool known = false;
      pieces_.ForEachPrefix(word.substr(start), [&](size_t size, int32_t id) {
        offer(size, id, scores_[id]);
        known |= size == character.size();
      });
      if (!known) offer(character.size(), unknown_, unknown_score_);
      start += character.size();
    }
    std::vector<Step> path;
    for (size_t end = word.size(); end > 0; end -= best[end].size) {
      if (best[end].id == unknown_ && !path.empty() &&
          path.back().id == unknown_) {
        path.back().size += best[end].size;
      } else {
        path.push_back(best[end]);
      }
    }
    std::ranges::reverse(path);
    return path;
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<double> scores_;
  double unknown_score_;
  int32_t unknown_;  // Negative if there is none.
  bool byte_fallback_;
  Trie pieces_;
};

}  // namespace

WordModel UnigramModel(std::shared_ptr<const Vocabulary> vocabulary,
                       std::vector<double> scores,
                       std::optional<int32_t> unknown, bool byte_fallback) {
  return Unigram(std::move(vocabulary), std::move(scores), unknown,
                 byte_fallback);
}

}  // namespace amoeba
