#include "coordinator/openai/conversation.h"

#include <memory>
#include <string>

#include "gtest/gtest.h"

namespace amoeba {
namespace {

absl::Status ReadChatWithTool(const std::string& name) {
  const std::unique_ptr<RequestBody> body = *RequestBody::Parse(
      R"({"messages": [{"role": "user", "content": "Hi"}],
          "tools": [{"type": "function", "function": {"name": ")" +
      name + R"("}}]})");
  ReadChat(body->root());
  return body->Check();
}

TEST(ReadChat, RefusesAToolNamePastTheLimit) {
  EXPECT_TRUE(ReadChatWithTool(std::string(256, 'a')).ok());
  EXPECT_EQ(ReadChatWithTool(std::string(257, 'a')).message(),
            "tools[0].function.name has 257 bytes, but the limit is 256");
}

}  // namespace
}  // namespace amoeba
