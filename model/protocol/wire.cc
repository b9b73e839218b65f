// A struct's members are its message's fields, in order, and a variant's
// alternatives are those of a `oneof`. So a new field needs no code here.
#include "model/protocol/wire.h"

#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/members.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// The reflection's methods for a field of one plain type.
template <typename T>
struct Accessors;

#define AMOEBA_ACCESSORS(Type, Name)                                   \
  template <>                                                          \
  struct Accessors<Type> {                                             \
    static void Put(Message& to, const FieldDescriptor* field,         \
                    const Type& value) {                               \
      const Reflection& fields = *to.GetReflection();                  \
      field->is_repeated() ? fields.Add##Name(&to, field, value)       \
                           : fields.Set##Name(&to, field, value);      \
    }                                                                  \
    static Type Get(const Message& from, const FieldDescriptor* field, \
                    int index) {                                       \
      const Reflection& fields = *from.GetReflection();                \
      return field->is_repeated()                                      \
                 ? fields.GetRepeated##Name(from, field, index)        \
                 : fields.Get##Name(from, field);                      \
    }                                                                  \
  }
AMOEBA_ACCESSORS(bool, Bool);
AMOEBA_ACCESSORS(int32_t, Int32);
AMOEBA_ACCESSORS(int64_t, Int64);
AMOEBA_ACCESSORS(uint32_t, UInt32);
AMOEBA_ACCESSORS(uint64_t, UInt64);
AMOEBA_ACCESSORS(float, Float);
AMOEBA_ACCESSORS(std::string, String);
#undef AMOEBA_ACCESSORS

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;

struct StatusFields {
  int32_t code = 0;
  std::string message;
};

template <typename T>
void WriteMessage(const T& value, Message& to);
template <typename T>
void ReadMessage(const Message& from, T& value);

// Sets a field, or adds to a repeated one.
template <typename T>
void WriteValue(const T& value, Message& to, const FieldDescriptor* field) {
  if constexpr (Plain<T>) {
    Accessors<T>::Put(to, field, value);
  } else if constexpr (std::is_enum_v<T>) {
    Accessors<int32_t>::Put(to, field, static_cast<int32_t>(value));
  } else {
    const Reflection& fields = *to.GetReflection();
    WriteMessage(value, field->is_repeated()
                            ? *fields.AddMessage(&to, field)
                            : *fields.MutableMessage(&to, field));
  }
}

template <typename T>
void ReadValue(const Message& from, const FieldDescriptor* field, int index,
               T& value) {
  if constexpr (Plain<T>) {
    value = Accessors<T>::Get(from, field, index);
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(Accessors<int32_t>::Get(from, field, index));
  } else {
    const Reflection& fields = *from.GetReflection();
    ReadMessage(field->is_repeated()
                    ? fields.GetRepeatedMessage(from, field, index)
                    : fields.GetMessage(from, field),
                value);
  }
}

template <typename T>
void WriteField(const T& member, Message& to, int number) {
  CHECK_LT(number, to.GetDescriptor()->field_count()) << to.GetTypeName();
  const FieldDescriptor* field = to.GetDescriptor()->field(number);
  if constexpr (kIsA<T, std::vector>) {
    for (const auto& value : member) WriteValue(value, to, field);
  } else if constexpr (kIsA<T, std::optional>) {
    if (member) WriteValue(*member, to, field);
  } else {
    WriteValue(member, to, field);
  }
}

template <typename T>
void ReadField(const Message& from, int number, T& member) {
  const FieldDescriptor* field = from.GetDescriptor()->field(number);
  if constexpr (kIsA<T, std::vector>) {
    member.resize(from.GetReflection()->FieldSize(from, field));
    for (int i = 0; i < std::ssize(member); ++i)
      ReadValue(from, field, i, member[i]);
  } else if constexpr (kIsA<T, std::optional>) {
    if (from.GetReflection()->HasField(from, field))
      ReadValue(from, field, 0, member.emplace());
  } else {
    ReadValue(from, field, 0, member);
  }
}

template <typename T>
void WriteMessage(const T& value, Message& to) {
  if constexpr (std::is_same_v<T, absl::Status>) {
    WriteMessage(StatusFields{value.raw_code(), std::string(value.message())},
                 to);
  } else if constexpr (kIsA<T, std::vector>) {
    WriteField(value, to, 0);
  } else if constexpr (kIsA<T, std::variant>) {
    const int kind = static_cast<int>(value.index());
    std::visit([&](const auto& each) { WriteField(each, to, kind); }, value);
  } else {
    ForEachMember(
        value, [&](int i, const auto& member) { WriteField(member, to, i); });
  }
}

// Leaves `value` as it is if `from` has no kind.
template <int kKind = 0, typename Variant>
void ReadKind(const Message& from, Variant& value) {
  if constexpr (kKind < std::variant_size_v<Variant>) {
    if (from.GetReflection()->HasField(from,
                                       from.GetDescriptor()->field(kKind))) {
      ReadField(from, kKind, value.template emplace<kKind>());
    } else {
      ReadKind<kKind + 1>(from, value);
    }
  }
}

template <typename T>
void ReadMessage(const Message& from, T& value) {
  if constexpr (std::is_same_v<T, absl::Status>) {
    StatusFields fields;
    ReadMessage(from, fields);
    value = {static_cast<absl::StatusCode>(fields.code), fields.message};
  } else if constexpr (kIsA<T, std::vector>) {
    ReadField(from, 0, value);
  } else if constexpr (kIsA<T, std::variant>) {
    ReadKind(from, value);
  } else {
    ForEachMember(value,
                  [&](int i, auto& member) { ReadField(from, i, member); });
  }
}

template <typename Wire, typename T>
Wire Written(const T& value) {
  Wire message;
  WriteMessage(value, message);
  return message;
}

template <typename T>
T Read(const Message& message, T value) {
  ReadMessage(message, value);
  return value;
}

}  // namespace

worker::v1::Command ToWire(const Command& command) {
  return Written<worker::v1::Command>(command);
}

worker::v1::Report ToWire(const Report& report) {
  return Written<worker::v1::Report>(report);
}

worker::v1::Heartbeat ToWire(const Heartbeat& heartbeat) {
  return Written<worker::v1::Heartbeat>(heartbeat);
}

Command FromWire(const worker::v1::Command& message) {
  return Read<Command>(
      message,
      Dismissal{absl::InvalidArgumentError(
          "the coordinator sent a command that this build does not know")});
}

Report FromWire(const worker::v1::Report& message) {
  return Read<Report>(
      message,
      Failure{absl::InternalError("it sent a report of an unknown kind")});
}

Heartbeat FromWire(const worker::v1::Heartbeat& message) {
  return Read(message, Heartbeat{});
}

}  // namespace amoeba
