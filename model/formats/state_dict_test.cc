#include "model/formats/state_dict.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::string_literals;

// {"w": a 2 by 3 view from value 5 of storage "0", "v": the same tensor}.
std::string Pickle() {
  return "\x80\x02}(\x8c\x01w"
         "ctorch._utils\n_rebuild_tensor_v2\n("
         "(\x8c\x07storagectorch\nHalfStorage\n\x8c\x01"
         "0\x8c\x03"
         "cpuK\x0btQ"
         "K\x05K\x02K\x03\x86K\x03K\x01\x86\x89"
         "ccollections\nOrderedDict\n)RtRq\x01"
         "\x8c\x01vh\x01u."s;
}

std::string Error(const std::string& pickle) {
  return std::string(ReadStateDict(pickle).status().message());
}

TEST(StateDictTest, ReadsViewsAndSharedTensors) {
  const std::vector<PickledTensor> tensors = ReadStateDict(Pickle()).value();
  ASSERT_EQ(tensors.size(), 2u);
  EXPECT_EQ(tensors[0].name + tensors[1].name, "wv");
  for (const PickledTensor& tensor : tensors) {
    EXPECT_EQ(tensor.type, "F16");
    EXPECT_EQ(tensor.storage, "0");
    EXPECT_EQ(tensor.offset, 5u);
    EXPECT_THAT(tensor.dims, ElementsAre(2, 3));
    EXPECT_THAT(tensor.strides, ElementsAre(3, 1));
  }
}

TEST(StateDictTest, RefusesOtherGlobalsHoweverTheyAreNamed) {
  EXPECT_THAT(Error("cos\nsystem\n."), HasSubstr("object os.system"));
  EXPECT_THAT(Error("\x8c\x05torch\x8c\x04load\x93."),
              HasSubstr("object torch.load"));
  EXPECT_THAT(Error("(ios\nsystem\n."), HasSubstr("the instruction 105"));
}

TEST(StateDictTest, SurvivesDepthCyclesAndLength) {
  EXPECT_THAT(Error(")" + std::string(200'000, '\x85') + "."),
              HasSubstr("is not a state dict"));
  EXPECT_THAT(Error("]q\x01h\x01"
                    "a."),
              HasSubstr("is not a state dict"));
  EXPECT_THAT(Error(std::string(kMaxPickleBytes, '(')),
              HasSubstr("more than the limit"));
}

TEST(StateDictTest, RefusesEveryPrefix) {
  for (size_t size = 0; size < Pickle().size(); ++size) {
    EXPECT_THAT(Error(Pickle().substr(0, size)), HasSubstr("an early end"));
  }
}

TEST(StateDictTest, SurvivesMutations) {
  std::mt19937 random(1);
  int accepted = 0;
  constexpr int kTrials = 30'000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string pickle = Pickle();
    for (int edits = 1 + trial % 3; edits > 0; --edits) {
      // Another part of the pickle is likelier to parse than noise is.
      const std::string patch =
          random() % 2 == 0
              ? std::string(1, static_cast<char>(random()))
              : pickle.substr(random() % pickle.size(), random() % 4);
      const size_t at = random() % pickle.size();
      pickle.replace(at, random() % 3, patch);
    }
    const auto tensors = ReadStateDict(pickle);
    if (!tensors.ok()) continue;
    ++accepted;
    for (const PickledTensor& tensor : *tensors) {
      ASSERT_EQ(tensor.dims.size(), tensor.strides.size());
      ASSERT_EQ(tensor.type, "F16");
    }
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kTrials / 4);
}

}  // namespace
}  // namespace amoeba
