#include "cache/io/weight_reader.h"

#include <glog/logging.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <random>
#include <thread>
#include <vector>

#include "cache/testing/fake_checkpoint.h"
#include "kernels/reference/backend.h"

namespace amoeba {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// Two pieces, the second of which is not a whole group of rows.
constexpr MatrixShape kLarge = {WeightType::kQ6_K, 3001, 1024};
constexpr MatrixShape kSmall = {WeightType::kQ8_0, 70, 64};

class WarningCounter : public google::LogSink {
 public:
  WarningCounter() { google::AddLogSink(this); }
  ~WarningCounter() override { google::RemoveLogSink(this); }

  void send(google::LogSeverity, const char*, const char*, int,
            const google::LogMessageTime&, const char*, size_t) override {
    ++count;
  }

  std::atomic<int> count = 0;
};

int FailWith(int error) {
  errno = error;
  return -1;
}

// Loads a matrix through a misaligned buffer, and checks its bytes.
absl::Status Load(const FakeCheckpoint& checkpoint, WeightReader& reader,
                  const WeightRef& weights, int misalignment = 1) {
  const int64_t bytes = WeightReader::StagingBytes(checkpoint.spec());
  std::vector<std::byte> staging(misalignment + bytes);
  std::vector<std::byte> packed(weights.shape.packed_bytes());
  const absl::StatusOr<Matrix> matrix =
      reader.Load(weights, *MakeReferenceBackend(),
                  std::span(staging).last(bytes), packed.data());
  EXPECT_TRUE(!matrix.ok() || checkpoint.Matches(weights, matrix->data));
  return matrix.status();
}

// The parameter is `Options::direct`.
class WeightReaderTest : public testing::TestWithParam<bool> {
 protected:
  std::unique_ptr<WeightReader> Open(const FakeCheckpoint& checkpoint) {
    return WeightReader::Open(checkpoint.spec(), {GetParam(), calls_}).value();
  }

  WeightReader::SystemCalls calls_;
};

INSTANTIATE_TEST_SUITE_P(BufferedAndDirect, WeightReaderTest, testing::Bool());

TEST_P(WeightReaderTest, ReadsALargeMatrixInFewPieces) {
  const FakeCheckpoint checkpoint(1, 1, kLarge);
  int reads = 0;
  calls_.pread = [&](int file, void* to, size_t bytes, off_t offset) {
    const ssize_t count = pread(file, to, bytes, offset);
    reads += count > 0 ? 1 : 0;
    return count;
  };
  const auto reader = Open(checkpoint);
  // This one ends where the file does, in the middle of a block.
  EXPECT_EQ(Load(checkpoint, *reader, checkpoint.expert(0, 0).down),
            absl::OkStatus());
  EXPECT_EQ(reads, 2);
  EXPECT_EQ(reader->bytes_read(), kLarge.file_bytes());
}

TEST_P(WeightReaderTest, StaysWithinStagingOfAnyAlignment) {
  const FakeCheckpoint checkpoint(1, 40, kSmall);
  const int64_t size = WeightReader::StagingBytes(checkpoint.spec());
  std::vector<std::byte> memory(size + 4096);
  std::span<std::byte> staging;
  calls_.open = [](const char* path, int flags) {
    EXPECT_EQ(flags & O_ACCMODE, O_RDONLY);
    EXPECT_EQ((flags & O_DIRECT) != 0, GetParam());
    return open(path, flags & ~O_DIRECT);
  };
  calls_.pread = [&](int file, void* to, size_t bytes, off_t offset) {
    EXPECT_GE(to, staging.data());
    EXPECT_LE(static_cast<std::byte*>(to) + bytes, staging.data() + size);
    if (GetParam()) {
      EXPECT_EQ((reinterpret_cast<uintptr_t>(to) | bytes | offset) % 4096, 0u);
    }
    return pread(file, to, bytes, offset);
  };
  const auto reader = Open(checkpoint);
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    staging = std::span(memory).subspan(random() % 4096, size);
    const WeightRef& weights = checkpoint.expert(0, i % 40).up;
    ASSERT_TRUE(reader
                    ->Read(weights, staging,
                           [&](int, const MatrixShape&, const std::byte* data) {
                             EXPECT_TRUE(checkpoint.Matches(weights, data));
                           })
                    .ok());
  }
}

TEST_P(WeightReaderTest, ResumesShortAndInterruptedReads) {
  const FakeCheckpoint checkpoint(1, 1, kLarge);
  int calls = 0;
  calls_.pread = [&](int file, void* to, size_t bytes, off_t at) -> ssize_t {
    if (++calls % 3 == 0) return FailWith(EINTR);
    return std::min<ssize_t>(pread(file, to, bytes, at), 100'001);
  };
  EXPECT_EQ(Load(checkpoint, *Open(checkpoint), checkpoint.expert(0, 0).up),
            absl::OkStatus());
}

TEST_P(WeightReaderTest, NamesAFileThatWasTruncated) {
  const FakeCheckpoint checkpoint(1, 1, kSmall);
  const ExpertSpec& expert = checkpoint.expert(0, 0);
  std::filesystem::resize_file(checkpoint.path(),
                               expert.up.offset + kSmall.file_bytes() - 1);
  const auto reader = Open(checkpoint);
  EXPECT_EQ(Load(checkpoint, *reader, expert.gate), absl::OkStatus());
  for (const WeightRef& weights : {expert.up, expert.down}) {
    EXPECT_THAT(Load(checkpoint, *reader, weights).message(),
                HasSubstr(checkpoint.path() + " is truncated"));
  }
}

TEST_P(WeightReaderTest, NamesAFileThatCannotBeRead) {
  const FakeCheckpoint checkpoint(1, 1, kSmall);
  for (const int error : {EIO, EINVAL}) {
    calls_.pread = [error](auto...) { return FailWith(error); };
    EXPECT_THAT(
        Load(checkpoint, *Open(checkpoint), checkpoint.expert(0, 0).up)
            .message(),
        AllOf(HasSubstr(checkpoint.path()), HasSubstr(strerror(error))));
  }
}

TEST_P(WeightReaderTest, NamesAFileThatCannotBeOpened) {
  const FakeCheckpoint checkpoint(1, 1, kSmall);
  std::filesystem::remove(checkpoint.path());
  EXPECT_THAT(
      WeightReader::Open(checkpoint.spec(), {GetParam()}).status().message(),
      AllOf(HasSubstr(checkpoint.path()), HasSubstr("No such file")));
}

void ExpectOneFallback(const WeightReader::SystemCalls& calls) {
  const FakeCheckpoint checkpoint(1, 8, kSmall);
  ModelSpec spec = checkpoint.spec();
  spec.files.resize(3, checkpoint.path());
  const WarningCounter warnings;
  const auto reader = WeightReader::Open(spec, {true, calls}).value();
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 8; ++i) {
      threads.emplace_back([&, i] {
        WeightRef weights = checkpoint.expert(0, i).up;
        weights.file = i % 3;
        EXPECT_EQ(Load(checkpoint, *reader, weights), absl::OkStatus());
      });
    }
  }
  EXPECT_EQ(warnings.count, 1);
}

TEST(HurriedReadTest, LeavesThePageCacheToBeFilledLater) {
  const FakeCheckpoint checkpoint(1, 2, kLarge);
  const WeightRef& first = checkpoint.expert(0, 0).up;
  const WeightRef& second = checkpoint.expert(0, 1).down;
  const auto reader =
      WeightReader::Open(checkpoint.spec(), {.hurry = true}).value();
  const int file = open(checkpoint.path().c_str(), O_RDONLY | O_DIRECT);
  fsync(file);
  posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  close(file);
  if (reader->Borrow(first) != nullptr) {
    GTEST_SKIP() << "the file system is in memory, or has no direct reads";
  }
  EXPECT_EQ(Load(checkpoint, *reader, first), absl::OkStatus());
  EXPECT_EQ(reader->Borrow(first), nullptr);
  std::vector<std::byte> staging(1 << 20);
  while (reader->CatchUp(staging)) {
  }
  EXPECT_NE(reader->Borrow(first), nullptr);
  EXPECT_EQ(Load(checkpoint, *reader, second), absl::OkStatus());
  EXPECT_NE(reader->Borrow(second), nullptr);
}

TEST(DirectReadTest, FallsBackWhenRefusedAtOpen) {
  int opens = 0;
  ExpectOneFallback({.open = [&](const char* path, int flags) {
    // The first file is on a file system that allows it.
    const bool refused = opens++ > 0 && (flags & O_DIRECT) != 0;
    return refused ? FailWith(EINVAL) : open(path, flags);
  }});
}

TEST(DirectReadTest, FallsBackWhenRefusedAtTheFirstRead) {
  ExpectOneFallback({.pread = [](int file, void* to, size_t bytes, off_t at) {
    const bool refused = (fcntl(file, F_GETFL) & O_DIRECT) != 0;
    return refused ? FailWith(EINVAL) : pread(file, to, bytes, at);
  }});
}

TEST(StagingBytesTest, IsAboutTwoMiBUnlessAGroupOfRowsNeedsMore) {
  const auto staging_for = [](const MatrixShape& shape) {
    ModelSpec spec;
    spec.embedding.shape = shape;
    return WeightReader::StagingBytes(spec) / 1024;
  };
  EXPECT_EQ(staging_for({WeightType::kF32, 16, 16}), 1 + 12);
  EXPECT_EQ(staging_for({WeightType::kF32, 100'000, 4096}), 2048 + 12);
  EXPECT_EQ(staging_for({WeightType::kF32, 100'000, 32768}), 4096 + 12);
}

}  // namespace
}  // namespace amoeba
