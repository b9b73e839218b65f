// decode_blocks TYPE COLS: turns the rows of weights on standard input into
// float32 on standard output, through a back end's packing and embedding.

#include <algorithm>
#include <iostream>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "tests/programs/named_backend.h"

ABSL_FLAG(std::string, backend, "cpu", "See named_backend.h");

int main(int argc, char** argv) {
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  const auto* format = std::ranges::find(amoeba::kBlockFormats, arguments.at(1),
                                         &amoeba::BlockFormat::name);
  if (format == amoeba::kBlockFormats.end()) {
    std::cerr << "unknown type " << arguments[1] << '\n';
    return 1;
  }
  const std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  amoeba::MatrixShape shape = {format->type, 0, std::stoi(arguments.at(2))};
  shape.rows = static_cast<int>(std::ssize(bytes) / shape.row_bytes());

  const auto backend = amoeba::NamedBackend(absl::GetFlag(FLAGS_backend));
  std::vector<std::byte> packed(shape.packed_bytes());
  backend->PackWeights(shape, reinterpret_cast<const std::byte*>(bytes.data()),
                       packed.data());
  std::vector<int32_t> rows(shape.rows);
  std::iota(rows.begin(), rows.end(), 0);
  std::string values(rows.size() * shape.cols * sizeof(float), '\0');
  const amoeba::Buffer table = backend->Allocate(packed.size()).value();
  const amoeba::Buffer out = backend->Allocate(values.size()).value();
  const auto stream =
      backend->CreateStream({.rows = shape.rows, .cols = shape.cols}).value();
  stream->Upload(packed, table.get());
  stream->Embed({shape, table.get()}, rows, 1,
                {reinterpret_cast<float*>(out.get()), shape.rows, shape.cols});
  stream->Download(out.get(), std::as_writable_bytes(std::span(values)));
  if (const absl::Status status = stream->Synchronize(); !status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::cout << values;
}
