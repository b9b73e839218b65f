#include "client/client.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "proto/inference.grpc.pb.h"

namespace amoeba::client {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;

template <typename Message>
Message FromText(const char* text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

// Keeps the last unary request, and streams until its client leaves.
class FakeServer : public v1::Inference::Service {
 public:
  FakeServer() {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(),
                             &port_);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
  }

  std::string address() const { return "127.0.0.1:" + std::to_string(port_); }

  grpc::Status Generate(grpc::ServerContext*, const v1::GenerateRequest* in,
                        v1::GenerateResponse* out) override {
    request = *in;
    *out = response;
    return status;
  }

  grpc::Status GenerateStream(
      grpc::ServerContext*, const v1::GenerateRequest*,
      grpc::ServerWriter<v1::Generation>* out) override {
    for (v1::Generation part; out->Write(part);) part.add_token_ids(1);
    return grpc::Status::OK;
  }

  v1::GenerateRequest request;
  v1::GenerateResponse response;
  grpc::Status status;

 private:
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

TEST(ClientTest, SendsEveryKindOfPromptAndLeavesUnsetFieldsUnset) {
  FakeServer server;
  const Chat chat = {.messages = {{"user", ""}, {"assistant", {}, "{}"}},
                     .tools_json = "[]",
                     .template_variables_json = "null"};
  ASSERT_TRUE(Client(server.address())
                  .Generate({"text", chat, std::vector<int32_t>{4, 5}},
                            {.temperature = 0,
                             .top_k = 0,
                             .stop_token_ids = {9},
                             .logprobs = 0,
                             .prompt_logprobs = true,
                             .logits_digests = true,
                             .cache_salt = "s",
                             .cache_prompt = false})
                  .ok());
  EXPECT_EQ(server.request.DebugString(), FromText<v1::GenerateRequest>(R"(
    prompts { text: "text" }
    prompts {
      chat {
        messages { role: "user" content: "" }
        messages { role: "assistant" extra_json: "{}" }
        tools_json: "[]"
        template_variables_json: "null"
      }
    }
    prompts { tokens { ids: [4, 5] } }
    params {
      temperature: 0 top_k: 0 stop_token_ids: 9 skip_special_tokens: true
      logprobs: 0 prompt_logprobs: true logits_digests: true
      cache_salt: "s" cache_prompt: false
    })")
                                              .DebugString());
}

TEST(ClientTest, ReadsEveryFieldOfAGeneration) {
  FakeServer server;
  server.response = FromText<v1::GenerateResponse>(R"(
    generations {
      prompt_index: 1 text: "a" token_ids: 7 logits_digests: 4000000000 seed: 11
      logprobs { id: 7 logprob: -1 text: "a" raw: "\xff" alternatives { id: 8 } }
      prompt_logprobs { id: 3 }
      finish_reason: FINISH_REASON_STOP
      usage {
        prompt_tokens: 2 completion_tokens: 1 cached_tokens: 2
        seconds_to_first_token: 0.5 decode_tokens_per_second: 30
      }
    })");
  const auto bare = [](int id) {
    return ElementsAre(FieldsAre(id, 0, "", "", IsEmpty()));
  };
  EXPECT_THAT(Client(server.address()).Generate({"x"}, {}).value(),
              ElementsAre(FieldsAre(
                  1, "a", ElementsAre(7),
                  ElementsAre(FieldsAre(7, -1, "a", "\xff", bare(8))), bare(3),
                  ElementsAre(4000000000), FinishReason::kStop,
                  FieldsAre(2, 1, 0.5, 30, 2), 11)));
}

TEST(ClientTest, KeepsTheServersCodeAndMessage) {
  FakeServer server;
  server.status = {grpc::StatusCode::INVALID_ARGUMENT, "too long"};
  EXPECT_EQ(Client(server.address()).Generate({"x"}, {}).status(),
            absl::InvalidArgumentError("too long"));
}

TEST(ClientTest, TheCallbackCanEndAStream) {
  FakeServer server;
  int parts = 0;
  const absl::Status status =
      Client(server.address())
          .GenerateStream({"x"}, {},
                          [&](const Generation&) { return ++parts < 3; });
  EXPECT_EQ(status.code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(parts, 3);
}

}  // namespace
}  // namespace amoeba::client
