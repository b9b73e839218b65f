#include "worker/prefixes/prefix_folder.h"

#include <fstream>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "model/protocol/step_plan.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int kPageBytes = 8000;
constexpr int kFileBytes = 8192;

std::string Name(int number) {
  return {std::string(NamedPage::kNameBytes, static_cast<char>(number))};
}
std::vector<std::byte> Page(int number) {
  return std::vector<std::byte>(kPageBytes, static_cast<std::byte>(number));
}

class PrefixFolderTest : public testing::Test {
 protected:
  PrefixFolderTest() { fs::remove_all(parent_); }

  std::unique_ptr<PrefixFolder> Open(int pages,
                                     const std::string& identity = "a") {
    return PrefixFolder::Open(
               {parent_, int64_t{pages} * kFileBytes, kPageBytes, identity})
        .value();
  }

  std::vector<fs::path> Files() const {
    std::vector<fs::path> files;
    for (const fs::path& path :
         fs::directory_iterator(parent_ / "amoeba-prefixes")) {
      if (path.extension() == ".page") files.push_back(path);
    }
    return files;
  }

  const fs::path parent_ = fs::path(testing::TempDir()) / "prefixes";
  std::vector<std::byte> read_ = Page(0);
};

TEST_F(PrefixFolderTest, KeepsPagesForTheSameIdentityAlone) {
  ASSERT_TRUE(Open(4)->Write(Name(1), Page(1)).ok());
  EXPECT_THAT(Open(4)->Names(), ElementsAre(Name(1)));
  ASSERT_TRUE(Open(4)->Read(Name(1), read_).ok());
  EXPECT_EQ(read_, Page(1));
  EXPECT_THAT(Open(4, "b")->Names(), IsEmpty());
  EXPECT_TRUE(absl::IsNotFound(Open(4, "b")->Read(Name(1), read_)));
}

TEST_F(PrefixFolderTest, RefusesAPageUnderAnotherNameOrIdentity) {
  for (const auto& [identity, number] :
       {std::pair("a", 2), std::pair("b", 1)}) {
    ASSERT_TRUE(Open(4)->Write(Name(1), Page(1)).ok());
    const fs::path moved = parent_ / "moved";
    fs::rename(Files().at(0), moved);
    ASSERT_TRUE(Open(4, identity)->Write(Name(number), Page(2)).ok());
    fs::rename(moved, Files().at(0));
    EXPECT_TRUE(absl::IsDataLoss(Open(4, identity)->Read(Name(number), read_)));
  }
}

TEST_F(PrefixFolderTest, RefusesAndRemovesAnyDamage) {
  const auto folder = Open(4);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 120; ++trial) {
    ASSERT_TRUE(folder->Write(Name(1), Page(1)).ok());
    const fs::path path = Files().at(0);
    const auto at =
        static_cast<int>(trial < 40 ? trial : random() % fs::file_size(path));
    if (trial < 100) {
      std::fstream(path, std::ios::in | std::ios::out).seekp(at).put('\x7F');
    } else if (trial < 119) {
      fs::resize_file(path, at);
    } else {
      fs::permissions(path, fs::perms::others_write, fs::perm_options::add);
    }
    EXPECT_TRUE(absl::IsDataLoss(folder->Read(Name(1), read_))) << trial;
    EXPECT_THAT(Files(), IsEmpty());
  }
}

TEST_F(PrefixFolderTest, WritersShareOneLimitAndEvictTheLeastUsed) {
  const auto one = Open(3);
  const auto other = Open(3, "b");
  ASSERT_TRUE(one->Write(Name(0), Page(0)).ok());
  for (int i = 1; i < 20; ++i) {
    EXPECT_TRUE(one->Touch(Name(0)));
    ASSERT_TRUE((i % 2 == 0 ? one : other)->Write(Name(i), Page(i)).ok());
    EXPECT_LE(Files().size(), 3);
  }
  EXPECT_THAT(one->Names(), ElementsAre(Name(18), Name(0)));
  EXPECT_THAT(Open(1, "b")->Names(), ElementsAre(Name(19)));
  EXPECT_EQ(Files().size(), 1);
}

TEST_F(PrefixFolderTest, IsPrivateAndFollowsNoLink) {
  ASSERT_TRUE(Open(1)->Write(Name(1), Page(1)).ok());
  const fs::path folder = parent_ / "amoeba-prefixes";
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(Files().at(0)).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  fs::rename(folder, parent_ / "elsewhere");
  fs::create_directory_symlink("elsewhere", folder);
  EXPECT_TRUE(absl::IsPermissionDenied(
      PrefixFolder::Open({parent_, kFileBytes, kPageBytes, "a"}).status()));
}

}  // namespace
}  // namespace amoeba
