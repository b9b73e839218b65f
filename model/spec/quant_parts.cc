#include "model/spec/quant_parts.h"

#include <initializer_list>

namespace amoeba {

WeightType QuantParts::JoinedType(int cols) const {
  using enum WeightType;
  const auto first_fit = [&](std::initializer_list<WeightType> types) {
    for (const WeightType type : types) {
      const int values = FormatOf(type).values;
      const bool own_scales = type == kNVFP4 || type == kNVFP4_256;
      if (cols % values == 0 && (own_scales || scale_cols % values == 0))
        return type;
    }
    return widened;
  };
  switch (codes) {
    case Codes::kFp8:
      return first_fit({kFP8});
    case Codes::kFp4:
    case Codes::kGgufFp4:
      return scale_type == Scales::kE8M0 ? first_fit({kMXFP4})
                                         : first_fit({kNVFP4_256, kNVFP4});
    case Codes::kInt4:
    case Codes::kGptq4:
    case Codes::kAwq4:
      if (zeros.file != Plane::kAbsent || scale_type == Scales::kF32) {
        return first_fit({kINT4_128, kINT4});
      }
      return first_fit(
          {kINT4_128, scale_type == Scales::kF16 ? kQ4_0 : kINT4_BF16});
    case Codes::kInt32:
    case Codes::kInt64:
      return widened;
    default:
      return first_fit({scale_type == Scales::kF16 ? kQ8_0 : kINT8});
  }
}

}  // namespace amoeba
