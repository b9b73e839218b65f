// What readers and stamps make of a file that changes, or only seems to.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "cache/io/file_stamp.h"
#include "cache/io/weight_reader.h"
#include "cache/testing/fake_checkpoint.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr MatrixShape kShape = {WeightType::kQ8_0, 70, 64};

class ChangedFileTest : public testing::Test {
 protected:
  ~ChangedFileTest() override { fs::remove(other_); }

  std::unique_ptr<WeightReader> Open(
      const WeightReader::Options& options = {}) const {
    return WeightReader::Open(checkpoint_.spec(), options).value();
  }

  // Whatever it delivers must be the first contents.
  absl::Status Read(WeightReader& reader) const {
    std::vector<std::byte> staging(
        WeightReader::StagingBytes(checkpoint_.spec()));
    return reader.Read(weights_, staging,
                       [&](int, const MatrixShape&, const std::byte* bytes) {
                         EXPECT_TRUE(checkpoint_.Matches(weights_, bytes));
                       });
  }

  std::string SettledStamp() const {
    const FileStamp stamp = StampFiles(checkpoint_.spec().files).value();
    absl::SleepFor(stamp.settles_at - absl::Now());
    return stamp.value;
  }

  void Overwrite() const {
    std::fstream(path_).seekp(weights_.offset).write("changed", 7);
  }

  // The mapping outlives its descriptor.
  char* MapForWriting() const {
    const int file = open(path_.c_str(), O_RDWR);
    void* bytes = mmap(nullptr, size_, PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return static_cast<char*>(bytes);
  }

  void PutTimesBack() const {
    const std::array times = {first_.st_atim, first_.st_mtim};
    ASSERT_EQ(utimensat(AT_FDCWD, path_.c_str(), times.data(), 0), 0);
  }

  void ExpectChanged(WeightReader& reader) const {
    EXPECT_THAT(Read(reader).message(),
                AllOf(HasSubstr(path_), HasSubstr("has changed")));
    EXPECT_EQ(reader.Borrow(weights_), nullptr);
    reader.ReturnBorrowed();
  }

  const FakeCheckpoint checkpoint_{1, 2, kShape};
  const WeightRef& weights_ = checkpoint_.expert(0, 1).up;
  const std::string path_ = checkpoint_.path();
  const std::string other_ = path_ + ".other";
  const size_t size_ = fs::file_size(path_);
  const struct stat first_ = [this] {
    struct stat file = {};
    stat(path_.c_str(), &file);
    return file;
  }();
};

TEST_F(ChangedFileTest, AWriteDuringAReadFailsIt) {
  for (const bool direct : {false, true}) {
    WeightReader::Options options = {direct};
    options.system_calls.pread = [&](auto... arguments) {
      Overwrite();
      return pread(arguments...);
    };
    ExpectChanged(*Open(options));
  }
}

TEST_F(ChangedFileTest, AWriteShowsWhateverIsDoneToHideIt) {
  const std::string stamp = SettledStamp();
  const auto reader = Open();
  Overwrite();
  PutTimesBack();
  fs::permissions(path_, fs::perms::owner_all);
  ExpectChanged(*reader);
  EXPECT_NE(SettledStamp(), stamp);
}

TEST_F(ChangedFileTest, AWriteThroughAMappingShowsBeforeAndAfterItsEnd) {
  SettledStamp();
  const auto early = Open();
  const auto late = Open();
  char* bytes = MapForWriting();
  bytes[weights_.offset] ^= 1;
  PutTimesBack();
  ExpectChanged(*early);
  munmap(bytes, size_);
  ExpectChanged(*late);
}

TEST_F(ChangedFileTest, TruncationIsNamed) {
  const auto reader = Open();
  fs::resize_file(path_, size_ - 1);
  ExpectChanged(*reader);
  EXPECT_THAT(Read(*reader).message(), HasSubstr("is truncated"));
}

TEST_F(ChangedFileTest, NewNamesLinksAndModesAreNoChange) {
  const std::string stamp = SettledStamp();
  const auto reader = Open();
  EXPECT_EQ(SettledStamp(), stamp);
  const std::vector<std::function<void()>> harmless = {
      [&] { fs::permissions(path_, fs::perms::owner_all); },
      [&] {
        fs::create_hard_link(path_, other_);
        fs::remove(other_);
      },
      [&] {
        fs::rename(path_, other_);
        fs::rename(other_, path_);
      }};
  std::mt19937 random(1);
  {
    const std::jthread meanwhile([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ASSERT_EQ(Read(*reader), absl::OkStatus());
    });
    for (int i = 0; i < 500; ++i) harmless[random() % harmless.size()]();
  }
  std::ofstream(other_) << std::string(size_, 'x');
  fs::rename(other_, path_);
  EXPECT_EQ(Read(*reader), absl::OkStatus());
}

TEST_F(ChangedFileTest, WritersWaitForWhatIsBorrowed) {
  const auto reader = Open();
  const std::byte* bytes = reader->Borrow(weights_);
  if (bytes == nullptr) GTEST_SKIP() << "the file system has no leases";
  EXPECT_EQ(open(path_.c_str(), O_WRONLY | O_TRUNC | O_NONBLOCK), -1);
  EXPECT_EQ(errno, EWOULDBLOCK);
  std::jthread writer([&] { fs::resize_file(path_, 0); });
  absl::SleepFor(absl::Milliseconds(20));
  EXPECT_TRUE(checkpoint_.Matches(weights_, bytes));
  reader->ReturnBorrowed();
  writer.join();
  ExpectChanged(*reader);
}

TEST_F(ChangedFileTest, NothingIsBorrowedFromAFileThatHasAWriter) {
  const auto reader = Open();
  const std::fstream writer(path_);
  EXPECT_EQ(reader->Borrow(weights_), nullptr);
  EXPECT_EQ(Read(*reader), absl::OkStatus());
}

}  // namespace
}  // namespace amoeba
