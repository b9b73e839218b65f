#ifndef AMOEBA_COORDINATOR_API_BLOCK_WRITER_H_
#define AMOEBA_COORDINATOR_API_BLOCK_WRITER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "coordinator/api/call.h"

namespace amoeba {

// For the APIs whose reply is a list of blocks, each of which opens, grows and
// closes before the next.
class BlockWriter : public ReplyWriter {
 public:
  std::string Whole(std::span<const Generation> results) final;
  std::string Events(const Generation& part) final;

 protected:
  struct Block {
    enum class Kind : uint8_t { kReasoning, kText, kCall };

    Kind kind = Kind::kText;
    std::string name;  // Of a call's tool.
    std::string text;  // Or its arguments.
    std::string id;
    bool is_whole = false;  // If not, it is open, malformed or cut short.
  };

  // These are about the last of `blocks()`, and only for a stream.
  virtual void OnOpen(const Block& block) = 0;
  virtual void OnGrowth(const Block& block, const std::string& text) = 0;
  virtual void OnClose(const Block& block) = 0;
  // Comes before them all, once `usage()` has the prompt's counts.
  virtual void OnStart() {}
  virtual OrderedJson Reply() const = 0;

  // `event` has its name as its type.
  void Send(const OrderedJson& event);
  std::string TakeEvents() { return std::exchange(events_, {}); }

  const std::vector<Block>& blocks() const { return blocks_; }
  int index() const { return static_cast<int>(blocks_.size()) - 1; }
  const Usage& usage() const { return usage_; }
  std::optional<FinishReason> finish() const { return finish_; }
  const std::string& stop_string() const { return stop_string_; }

 private:
  void Open(Block::Kind kind, const std::string& name = "");
  void Grow(const std::string& text);
  void Close(bool is_whole);
  void AddText(Block::Kind kind, const std::string& text);
  void Note(const Generation& part);

  std::vector<Block> blocks_;
  bool started_ = false;
  bool is_open_ = false;
  std::string events_;
  Usage usage_;
  std::optional<FinishReason> finish_;
  std::string stop_string_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_API_BLOCK_WRITER_H_
