#include "model/formats/torch_archive.h"

// minizip's other headers need this one first.
#include <minizip/mz.h>
//
#include <minizip/mz_strm.h>
#include <minizip/mz_strm_os.h>
#include <minizip/mz_zip.h>

#include <ranges>
#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "model/formats/binary_reader.h"
#include "model/formats/state_dict.h"

namespace amoeba {
namespace {

constexpr size_t kMaxEntries = 1 << 19;

constexpr std::string_view kResave =
    " Load the model with transformers and call save_pretrained to get "
    "safetensors.";

struct ZipEntry {
  int64_t header = 0;  // The offset of its local header.
  int64_t bytes = 0;
  bool plain = true;  // Neither compressed nor encrypted.
};

// Whether the values lie side by side, from the first of `axes` outwards.
template <typename Axes>
bool IsDense(const PickledTensor& tensor, const Axes& axes) {
  uint64_t stride = 1;
  for (const size_t axis : axes) {
    if (tensor.dims[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.dims[axis];
  }
  return true;
}

class Archive {
 public:
  Archive(std::string path, BinaryReader reader)
      : path_(std::move(path)), reader_(std::move(reader)) {}

  absl::StatusOr<TensorFile> ReadTensors() {
    ABSL_RETURN_IF_ERROR(CheckFormat());
    ABSL_RETURN_IF_ERROR(ListEntries());
    if (entries_.contains("byteorder")) {
      ABSL_ASSIGN_OR_RETURN(const std::string order, Contents("byteorder"));
      if (order != "little") return Unsupported("is not little-endian");
    }
    ABSL_ASSIGN_OR_RETURN(const std::string pickle, Contents("data.pkl"));
    const auto tensors = ReadStateDict(pickle);
    if (!tensors.ok()) {
      return absl::Status(tensors.status().code(),
                          absl::StrCat(path_, " ", tensors.status().message()));
    }
    TensorFile file = {.bytes = reader_.size()};
    for (const PickledTensor& tensor : *tensors) {
      ABSL_ASSIGN_OR_RETURN(file.tensors.emplace_back(), Place(tensor));
    }
    return file;
  }

 private:
  absl::Status CheckFormat() {
    std::string magic;
    ABSL_RETURN_IF_ERROR(reader_.Append(2, 1, magic));
    if (magic == "PK") return absl::OkStatus();
    if (magic.starts_with('\x80')) {
      return Unsupported(
          "has PyTorch's legacy format, from before version 1.6");
    }
    return absl::InvalidArgumentError(path_ + " is not a PyTorch checkpoint");
  }

  absl::Status ListEntries() {
    void* stream = mz_stream_os_create();
    void* zip = mz_zip_create();
    const absl::Cleanup close = [&] {
      mz_zip_close(zip);
      mz_zip_delete(&zip);
      mz_stream_os_close(stream);
      mz_stream_os_delete(&stream);
    };
    int error = mz_stream_os_open(stream, path_.c_str(), MZ_OPEN_MODE_READ);
    if (error == MZ_OK) error = mz_zip_open(zip, stream, MZ_OPEN_MODE_READ);
    if (error == MZ_OK) error = mz_zip_goto_first_entry(zip);
    for (mz_zip_file* info = nullptr;
         error == MZ_OK && mz_zip_entry_get_info(zip, &info) == MZ_OK;
         error = mz_zip_goto_next_entry(zip)) {
      if (entries_.size() == kMaxEntries) {
        return absl::InvalidArgumentError(absl::StrCat(
            path_, " has more than the limit of ", kMaxEntries, " entries"));
      }
      // Everything is in one folder, which is named after the file as saved.
      const std::string_view name = info->filename;
      entries_[name.substr(name.find('/') + 1)] = {
          .header = info->disk_offset,
          .bytes = info->compressed_size,
          .plain = info->compression_method == MZ_COMPRESS_METHOD_STORE &&
                   (info->flag & MZ_ZIP_FLAG_ENCRYPTED) == 0};
    }
    if (error == MZ_END_OF_LIST) return absl::OkStatus();
    return Damaged("its zip directory cannot be read");
  }

  // Moves the reader to the data of an entry, and returns its size.
  absl::StatusOr<int64_t> SeekTo(const std::string& name) {
    constexpr uint32_t kSignature = 0x04034B50;
    constexpr int kLengthsOffset = 26;
    const auto found = entries_.find(name);
    if (found == entries_.end()) return Damaged("it lacks the entry " + name);
    const ZipEntry& entry = found->second;
    if (!entry.plain) {
      return Unsupported("has the compressed or encrypted entry " + name);
    }
    if (entry.header >= 0) {
      reader_.Seek(entry.header);
      ABSL_ASSIGN_OR_RETURN(const uint32_t signature, reader_.Read<uint32_t>());
      reader_.Seek(entry.header + kLengthsOffset);
      ABSL_ASSIGN_OR_RETURN(const int name_bytes, reader_.Read<uint16_t>());
      ABSL_ASSIGN_OR_RETURN(const int extra_bytes, reader_.Read<uint16_t>());
      reader_.Seek(reader_.position() + name_bytes + extra_bytes);
      if (signature == kSignature && entry.bytes >= 0 &&
          entry.bytes <= reader_.size() - reader_.position()) {
        return entry.bytes;
      }
    }
    return Damaged("its zip directory misplaces the entry " + name);
  }

  absl::StatusOr<std::string> Contents(const std::string& name) {
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, SeekTo(name));
    if (bytes > kMaxPickleBytes) {
      return absl::InvalidArgumentError(absl::StrCat(
          path_, ": the entry ", name, " is larger than the limit of ",
          kMaxPickleBytes >> 20, " MiB"));
    }
    std::string contents;
    ABSL_RETURN_IF_ERROR(reader_.Append(bytes, 1, contents));
    return contents;
  }

  absl::StatusOr<StoredTensor> Place(const PickledTensor& pickled) {
    StoredTensor tensor = {.name = pickled.name,
                           .type = std::string(pickled.type),
                           .dims = pickled.dims,
                           .may_overlap = true};
    // Other types are refused only if the model turns out to need them.
    const std::optional<int> value_bytes = ValueBytes(tensor.type);
    if (!value_bytes) return tensor;

    const auto axes = std::views::iota(size_t{0}, tensor.dims.size());
    if (!IsDense(pickled, std::views::reverse(axes))) {
      // Such as the position ids that older models saved.
      if (tensor.type.starts_with('I')) {
        tensor.type += ", not contiguous";
        return tensor;
      }
      tensor.by_columns = true;
      if (axes.size() != 2 || *value_bytes == 1 || !IsDense(pickled, axes)) {
        return Unsupported("has the non-contiguous tensor " + tensor.name);
      }
    }
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes,
                          SeekTo("data/" + pickled.storage));
    const uint64_t stored = bytes / *value_bytes;
    const std::optional<uint64_t> values = ValueCount(tensor.dims);
    if (!values || *values > stored || pickled.offset > stored - *values) {
      return Damaged("tensor " + tensor.name + " ends beyond its storage");
    }
    tensor.offset = reader_.position() + pickled.offset * *value_bytes;
    return tensor;
  }

  absl::Status Damaged(std::string_view cause) const {
    return absl::DataLossError(absl::StrCat(
        path_, " is truncated or damaged: ", cause, ". Download it again."));
  }

  absl::Status Unsupported(std::string_view what) const {
    return absl::UnimplementedError(absl::StrCat(
        path_, " ", what, ", so it cannot be read in place.", kResave));
  }

  const std::string path_;
  BinaryReader reader_;
  absl::flat_hash_map<std::string, ZipEntry> entries_;
};

}  // namespace

absl::StatusOr<TensorFile> ReadTorchArchive(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(BinaryReader reader, BinaryReader::Open(path));
  return Archive(path.string(), std::move(reader)).ReadTensors();
}

}  // namespace amoeba
