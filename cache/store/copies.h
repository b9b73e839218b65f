#ifndef AMOEBA_CACHE_STORE_COPIES_H_
#define AMOEBA_CACHE_STORE_COPIES_H_

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "cache/io/weight_reader.h"
#include "cache/store/stamped_model.h"

namespace amoeba {

// A reader of `model` that gives each read to whichever of it and its `copies`
// has the fewest bytes outstanding, so a faster disk gets more of them. Each
// copy must be a store with the same weights. Reads through the page cache go
// to `model` alone, so that nothing is cached twice.
absl::StatusOr<std::unique_ptr<WeightReader>> OpenCopies(
    const StampedModel& model, std::span<const std::string> copies,
    const WeightReader::Options& options);

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_COPIES_H_
