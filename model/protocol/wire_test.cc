#include "model/protocol/wire.h"

#include <string>
#include <variant>
#include <vector>

#include "base/members.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Gives every member a value of its own, and no default.
template <typename T>
void Fill(T& value, int& next) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    value = static_cast<T>(++next);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = std::to_string(++next);
  } else if constexpr (std::is_same_v<T, absl::Status>) {
    value = absl::AbortedError(std::to_string(++next) + "\xFF");
  } else if constexpr (kIsA<T, std::optional>) {
    Fill(value.emplace(), next);
  } else if constexpr (kIsA<T, std::vector>) {
    for (int i = 0; i < 2; ++i) Fill(value.emplace_back(), next);
  } else {
    ForEachMember(value, [&](int, auto& member) { Fill(member, next); });
  }
}

// A field that stays empty has no member.
void ExpectFull(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  const auto& reflection = *message.GetReflection();
  reflection.ListFields(message, &fields);
  const auto& type = *message.GetDescriptor();
  EXPECT_EQ(std::ssize(fields),
            type.real_oneof_decl_count() > 0 ? 1 : type.field_count())
      << type.name();
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    ExpectFull(field->is_repeated()
                   ? reflection.GetRepeatedMessage(message, field, 1)
                   : reflection.GetMessage(message, field));
  }
}

template <typename Whole, typename Kind>
void ExpectRoundTrip() {
  Kind kind;
  int next = 0;
  Fill(kind, next);
  const auto sent = ToWire(Whole(kind));
  ExpectFull(sent);
  std::remove_const_t<decltype(sent)> parsed;
  ASSERT_TRUE(parsed.ParseFromString(sent.SerializeAsString()));
  EXPECT_EQ(ToWire(FromWire(parsed)).SerializeAsString(),
            sent.SerializeAsString());
}

template <typename... Kinds>
void ExpectRoundTrips(const std::variant<Kinds...>& /*any*/) {
  (ExpectRoundTrip<std::variant<Kinds...>, Kinds>(), ...);
}

TEST(Wire, EveryMemberOfEveryMessageComesBack) {
  ExpectRoundTrips(Command());
  ExpectRoundTrips(Report());
  ExpectRoundTrip<Heartbeat, Heartbeat>();
}

// Another build must be able to read these two, to be refused by name.
TEST(Wire, AHelloAndADismissalKeepTheirFields) {
  const auto hello = ToWire(Hello{.host = "a", .pid = 7, .build = "b"}).hello();
  EXPECT_EQ(hello.SerializeAsString(),
            "\x0A\x01"
            "a\x10\x07\x2A\x01"
            "b");
  EXPECT_EQ(
      ToWire(Dismissal{absl::AbortedError("c")}).dismissal().status().message(),
      "c");
}

TEST(Wire, ZerosAndAbsenceStayApart) {
  const StepPlan plan = {.chunks = {{.logit_rows = {{0, 0}, {1}},
                                     .sampling = {.temperature = 0}}}};
  const SequenceChunk chunk =
      std::get<StepPlan>(FromWire(ToWire(plan))).chunks[0];
  EXPECT_EQ(chunk.sampling.temperature, 0);
  EXPECT_EQ(chunk.logit_rows[0].forced_token, 0);
  EXPECT_EQ(chunk.logit_rows[1].forced_token, std::nullopt);
}

TEST(Wire, AnUnknownKindEndsTheSession) {
  EXPECT_FALSE(
      std::get<Dismissal>(FromWire(worker::v1::Command())).status.ok());
  EXPECT_FALSE(std::get<Failure>(FromWire(worker::v1::Report())).status.ok());
}

}  // namespace
}  // namespace amoeba
