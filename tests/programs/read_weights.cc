// read_weights PATH NAME COUNT ROWS COLS: writes a stack of matrices from a
// folder or a GGUF file to standard output as float32, by way of the reader.

#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status_macros.h"
#include "cache/io/weight_reader.h"
#include "kernels/block_decode.h"
#include "model/checkpoint/gguf_checkpoint.h"
#include "model/formats/folder_tensors.h"
#include "model/formats/quantization.h"
#include "model/spec/weight_views.h"

ABSL_FLAG(int, block_rows, 128, "Of FP8 weights");
ABSL_FLAG(int, block_cols, 128, "Of FP8 weights");
ABSL_FLAG(bool, stored_transposed, false, "The file holds COLS by ROWS");
ABSL_FLAG(int, first, 0, "The first row to keep");
ABSL_FLAG(int, step, 1, "From one kept row to the next");
ABSL_FLAG(bool, transpose, false, "Transposes the kept rows");

namespace amoeba {
namespace {

absl::Status Write(const WeightRef& weights, ModelSpec spec) {
  spec.embedding = weights;
  ABSL_ASSIGN_OR_RETURN(const auto reader,
                        WeightReader::Open(spec, {.direct = true}));
  std::vector<std::byte> staging(WeightReader::StagingBytes(spec));
  return reader->Read(
      weights, staging,
      [](int /*first_row*/, const MatrixShape& piece, const std::byte* bytes) {
        std::vector<float> values(int64_t{piece.rows} * piece.cols);
        DecodeBlocks(piece.type, bytes, values);
        std::cout.write(reinterpret_cast<const char*>(values.data()),
                        std::ssize(values) * int64_t{sizeof(float)});
      });
}

absl::StatusOr<TensorTable> ReadTensors(const std::filesystem::path& path) {
  if (path.extension() == ".gguf") {
    ABSL_ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
    ABSL_ASSIGN_OR_RETURN(TensorTable tensors, ReadGgufTensors(file));
    tensors.UseGgufLayout();
    return tensors;
  }
  QuantLayout layout = {.block_rows = absl::GetFlag(FLAGS_block_rows),
                        .block_cols = absl::GetFlag(FLAGS_block_cols)};
  if (const auto config = ReadJsonFile(path / "config.json"); config.ok()) {
    ABSL_ASSIGN_OR_RETURN(const Quantization stated,
                          ReadQuantization(path, *config));
    layout = stated.layout;
  }
  return ReadFolderTensors(path, layout);
}

absl::Status Run(const std::vector<char*>& arguments) {
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors, ReadTensors(arguments.at(1)));
  const int rows = std::stoi(arguments.at(4));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<WeightRef> stack,
      tensors.TakeStack(arguments.at(2), std::stoi(arguments.at(3)), rows,
                        std::stoi(arguments.at(5)),
                        absl::GetFlag(FLAGS_stored_transposed)));
  const int first = absl::GetFlag(FLAGS_first);
  const int step = absl::GetFlag(FLAGS_step);
  for (WeightRef weights : stack) {
    weights = SliceRows(weights, first, CeilDiv(rows - first, step), step);
    if (absl::GetFlag(FLAGS_transpose)) weights = Transpose(weights);
    ABSL_RETURN_IF_ERROR(Write(weights, {.files = tensors.files()}));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  const absl::Status status = amoeba::Run(absl::ParseCommandLine(argc, argv));
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
