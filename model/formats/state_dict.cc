#include "model/formats/state_dict.h"

#include <algorithm>
#include <deque>
#include <initializer_list>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

// A tensor takes about 30 instructions, and each makes at most one value.
constexpr int kMaxInstructions = 1 << 21;
constexpr size_t kMaxTensors = 1 << 16;
constexpr size_t kMaxDims = 8;
constexpr size_t kMaxNameBytes = 256;

// As Python's pickletools names them.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

enum class Kind : uint8_t {
  kUnused,  // Such as a float or a negative number.
  kCount,
  kText,
  kSequence,
  kDict,  // Keys and values alternate.
  kStorage,
  kTensor,
  // The globals.
  kType,
  kMakeDict,
  kMakeTensor,       // Of its storage's type.
  kMakeTypedTensor,  // Of the type in its last argument.
  kMakeParameter,
};

struct Global {
  std::string_view module;
  std::string_view name;
  Kind kind = Kind::kType;
  std::string_view type;
};

constexpr Global kGlobals[] = {
    {"collections", "OrderedDict", Kind::kMakeDict},
    {"torch._utils", "_rebuild_tensor_v2", Kind::kMakeTensor},
    {"torch._utils", "_rebuild_tensor_v3", Kind::kMakeTypedTensor},
    {"torch._utils", "_rebuild_parameter", Kind::kMakeParameter},
    {"torch.storage", "UntypedStorage", Kind::kType, "U8"},
    {"torch", "float8_e4m3fn", Kind::kType, "F8_E4M3"},
    {"torch", "DoubleStorage", Kind::kType, "F64"},
    {"torch", "FloatStorage", Kind::kType, "F32"},
    {"torch", "HalfStorage", Kind::kType, "F16"},
    {"torch", "BFloat16Storage", Kind::kType, "BF16"},
    {"torch", "LongStorage", Kind::kType, "I64"},
    {"torch", "IntStorage", Kind::kType, "I32"},
    {"torch", "ShortStorage", Kind::kType, "I16"},
    {"torch", "CharStorage", Kind::kType, "I8"},
    {"torch", "ByteStorage", Kind::kType, "U8"},
    {"torch", "BoolStorage", Kind::kType, "BOOL"},
};

// Values only point to each other, so sharing and cycles cost nothing. A
// storage or a tensor keeps the arguments that made it.
struct Value {
  Kind kind = Kind::kUnused;
  uint64_t count = 0;
  std::string_view text;
  std::vector<Value*> items;
};

std::string Printable(std::string_view text) {
  return absl::CHexEscape(text.substr(0, kMaxNameBytes));
}

// Whether `value` is a sequence that holds exactly `kinds`.
bool Holds(const Value& value, std::initializer_list<Kind> kinds) {
  return value.kind == Kind::kSequence &&
         std::ranges::equal(value.items, kinds, {}, &Value::kind);
}

// The stack machine. It keeps the first error and goes on with harmless values
// to the end of that instruction.
class Machine {
 public:
  explicit Machine(std::string_view pickle) : pickle_(pickle) {}

  // The result lasts as long as the machine.
  absl::StatusOr<const Value*> Run() {
    for (int i = 0; i < kMaxInstructions; ++i) {
      const auto opcode = static_cast<uint8_t>(Number(1));
      const Value* result = opcode == kStop ? Pop() : nullptr;
      if (result == nullptr) Step(opcode);
      ABSL_RETURN_IF_ERROR(status_);
      if (result != nullptr) return result;
    }
    return absl::InvalidArgumentError(
        absl::StrCat("has a pickle with more than the limit of ",
                     kMaxInstructions, " instructions"));
  }

 private:
  void Step(uint8_t opcode) {
    switch (opcode) {
      case kProto:
      case kFrame:
        Bytes(opcode == kProto ? 1 : 8);
        return;
      case kMark:
        return marks_.push_back(stack_.size());
      case kBinFloat:
        Bytes(8);
        [[fallthrough]];
      case kNone:
      case kNewTrue:
      case kNewFalse:
        return Push({});
      case kBinInt1:
      case kBinInt2:
        return Push({Kind::kCount, Number(opcode == kBinInt1 ? 1 : 2)});
      case kBinInt:
      case kLong1:
        return PushSigned(opcode == kBinInt ? 4 : Number(1));
      case kShortBinUnicode:
      case kBinUnicode:
        return Push({.kind = Kind::kText,
                     .text = Bytes(Number(opcode == kBinUnicode ? 4 : 1))});
      case kEmptyDict:
        return Push({Kind::kDict});
      case kEmptyList:
      case kEmptyTuple:
        return Push({Kind::kSequence});
      case kTuple:
        return Push({.kind = Kind::kSequence, .items = PopToMark()});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Push(
            {.kind = Kind::kSequence, .items = PopMany(opcode - kTuple1 + 1)});
      case kAppend:
      case kAppends:
        return Extend(Kind::kSequence,
                      opcode == kAppend ? PopMany(1) : PopToMark());
      case kSetItem:
      case kSetItems:
        return Extend(Kind::kDict,
                      opcode == kSetItem ? PopMany(2) : PopToMark());
      case kMemoize:
        return Remember(memo_.size());
      case kBinPut:
      case kLongBinPut:
        return Remember(Number(opcode == kBinPut ? 1 : 4));
      case kBinGet:
      case kLongBinGet:
        return Recall(Number(opcode == kBinGet ? 1 : 4));
      case kGlobal: {
        const std::string_view module = Line();
        return PushGlobal(module, Line());
      }
      case kStackGlobal: {
        const Value* name = Pop();
        return PushGlobal(Pop()->text, name->text);
      }
      case kBinPersId:
        return PushStorage(*Pop());
      case kReduce: {
        const Value* arguments = Pop();
        return Call(Pop()->kind, *arguments);
      }
      case kBuild:  // A state dict's attributes hold only version numbers.
        Pop();
        return Extend(Kind::kDict, {});
      default:
        Damaged(absl::StrCat("the instruction ", static_cast<int>(opcode),
                             ", which no state dict needs"));
    }
  }

  void PushSigned(uint64_t size) {
    const std::string_view bytes = Bytes(size);
    if (bytes.size() > sizeof(uint64_t) ||
        (!bytes.empty() && (bytes.back() & 0x80) != 0)) {
      return Push({});
    }
    Push({Kind::kCount, LittleEndian(bytes)});
  }

  void PushGlobal(std::string_view module, std::string_view name) {
    for (const Global& global : kGlobals) {
      if (global.module == module && global.name == name) {
        return Push({.kind = global.kind, .text = global.type});
      }
    }
    status_.Update(absl::InvalidArgumentError(absl::StrCat(
        "refers to the Python object ", Printable(module), ".", Printable(name),
        ", but may hold only tensors. Nothing in it was run. Use a safetensors "
        "or GGUF copy of the model.")));
  }

  // From "storage", its type, its key, its device and its size.
  void PushStorage(const Value& id) {
    if (!Holds(id, {Kind::kText, Kind::kType, Kind::kText, Kind::kText,
                    Kind::kCount})) {
      return Damaged("a malformed storage");
    }
    Push(
        {.kind = Kind::kStorage, .text = id.items[1]->text, .items = id.items});
  }

  void Call(Kind function, const Value& arguments) {
    using enum Kind;
    const std::vector<Value*>& items = arguments.items;
    // A tensor has a storage, an offset, dimensions, strides, a gradient flag
    // and hooks.
    if (function == kMakeDict && Holds(arguments, {})) {
      Push({kDict});
    } else if (function == kMakeTensor &&
               Holds(arguments, {kStorage, kCount, kSequence, kSequence,
                                 kUnused, kDict})) {
      Push({.kind = kTensor, .text = items[0]->text, .items = items});
    } else if (function == kMakeTypedTensor &&
               Holds(arguments, {kStorage, kCount, kSequence, kSequence,
                                 kUnused, kDict, kType})) {
      Push({.kind = kTensor, .text = items[6]->text, .items = items});
    } else if (function == kMakeParameter &&
               Holds(arguments, {kTensor, kUnused, kDict})) {
      stack_.push_back(items[0]);
    } else {
      Damaged("a call that makes neither a dictionary nor a plain tensor");
    }
  }

  void Extend(Kind kind, const std::vector<Value*>& items) {
    Value* container = Top();
    if (container->kind != kind ||
        (kind == Kind::kDict && items.size() % 2 != 0)) {
      return Damaged("items that do not fit their container");
    }
    container->items.insert(container->items.end(), items.begin(), items.end());
  }

  void Remember(uint64_t key) { memo_[key] = Top(); }

  void Recall(uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) return Damaged("a reference to nothing");
    stack_.push_back(found->second);
  }

  void Push(Value value) {
    stack_.push_back(&values_.emplace_back(std::move(value)));
  }

  Value* Top() {
    if (stack_.empty()) {
      Damaged("too few values");
      Push({});
    }
    return stack_.back();
  }

  Value* Pop() {
    Value* value = Top();
    stack_.pop_back();
    return value;
  }

  std::vector<Value*> PopMany(size_t count) {
    std::vector<Value*> items(count);
    while (count > 0) items[--count] = Pop();
    return items;
  }

  std::vector<Value*> PopToMark() {
    if (marks_.empty() || marks_.back() > stack_.size()) {
      Damaged("a list with no start");
      return {};
    }
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return PopMany(count);
  }

  std::string_view Bytes(uint64_t count) {
    if (count > pickle_.size() - position_) {
      Damaged("an early end");
      return {};
    }
    position_ += count;
    return pickle_.substr(position_ - count, count);
  }

  static uint64_t LittleEndian(std::string_view bytes) {
    uint64_t number = 0;
    std::ranges::copy(bytes, reinterpret_cast<char*>(&number));
    return number;
  }

  uint64_t Number(int size) { return LittleEndian(Bytes(size)); }

  std::string_view Line() {
    const std::string_view line =
        Bytes(pickle_.find('\n', position_) - position_);
    Bytes(1);
    return line;
  }

  void Damaged(std::string_view cause) {
    status_.Update(absl::DataLossError(absl::StrCat(
        "is damaged: by byte ", position_, " its pickle has ", cause)));
  }

  const std::string_view pickle_;
  size_t position_ = 0;
  std::deque<Value> values_;
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;  // Heights of the stack.
  absl::flat_hash_map<uint64_t, Value*> memo_;
  absl::Status status_;
};

// Fails unless `sequence` holds a few counts.
bool ReadCounts(const Value& sequence, std::vector<uint64_t>& counts) {
  for (const Value* item : sequence.items) {
    if (item->kind != Kind::kCount || counts.size() == kMaxDims) return false;
    counts.push_back(item->count);
  }
  return true;
}

}  // namespace

absl::StatusOr<std::vector<PickledTensor>> ReadStateDict(
    std::string_view pickle) {
  Machine machine(pickle);
  ABSL_ASSIGN_OR_RETURN(const Value* dict, machine.Run());
  std::vector<PickledTensor> tensors;
  for (size_t i = 0; dict->kind == Kind::kDict && i < dict->items.size();
       i += 2) {
    const Value& value = *dict->items[i + 1];
    if (value.kind != Kind::kTensor) continue;
    if (tensors.size() == kMaxTensors) {
      return absl::InvalidArgumentError(
          absl::StrCat("has more than the limit of ", kMaxTensors, " tensors"));
    }
    PickledTensor& tensor = tensors.emplace_back(
        PickledTensor{.name = Printable(dict->items[i]->text),
                      .type = value.text,
                      .storage = Printable(value.items[0]->items[2]->text),
                      .offset = value.items[1]->count});
    if (!ReadCounts(*value.items[2], tensor.dims) ||
        !ReadCounts(*value.items[3], tensor.strides) ||
        tensor.dims.size() != tensor.strides.size()) {
      return absl::DataLossError(absl::StrCat(
          "is damaged: tensor ", tensor.name, " has a malformed shape"));
    }
  }
  if (tensors.empty()) {
    return absl::InvalidArgumentError(
        "is not a state dict: it has no dictionary of tensors at its top");
  }
  return tensors;
}

}  // namespace amoeba
