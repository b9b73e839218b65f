// Each fused op must give the bits of the ops that it stands for.

#include <array>
#include <numeric>
#include <vector>

#include "kernels/testing/conformance.h"

namespace amoeba {
namespace {

using enum WeightType;

// `op` runs twice on the same data. Unless `fused`, it spells the op out.
void ExpectFusionKeepsBits(
    const BackendUnderTest& backend,
    const std::function<std::vector<Tensor<float>>(TestDevice&, bool fused)>&
        op) {
  const auto results = [&](bool fused) {
    TestDevice device(backend.make(2));
    std::vector<Values> all;
    for (const Tensor<float>& out : op(device, fused))
      all.push_back(device.Get(out));
    return all;
  };
  EXPECT_TRUE(results(true) == results(false));  // Which no NaN passes.
}

TEST_P(Conformance, NormMatMulAndMatMulAddKeepTheBits) {
  for (const int rows : {1, 3, 9}) {
    ExpectFusionKeepsBits(GetParam(), [&](TestDevice& device, bool fused) {
      const Tensor<float> x = device.Random(rows, 768);
      const Tensor<float> normed = device.Blank(rows, x.cols);
      const RmsWeights norm = {device.Random(1, x.cols).data, 0.01f};
      const Tensor<float> sums = device.Random(rows, 35);
      std::vector<Tensor<float>> results = {normed, sums};
      std::vector<Projection> all;
      for (const WeightType type : {kQ4_K, kQ8_0, kBF16, kF16, kF32}) {
        all.push_back({device.RandomMatrix({type, 35, x.cols}),
                       device.Blank(rows, 35), device.Random(1, 35).data});
        results.push_back(all.back().out);
      }
      Stream& stream = device.stream();
      if (fused) {
        stream.MatMulAdd(x, all[0], 0.3f, sums);
        stream.NormMatMul(x, norm, normed, all);
      } else {
        stream.Stream::MatMulAdd(x, all[0], 0.3f, sums);
        stream.Stream::NormMatMul(x, norm, normed, all);
      }
      return results;
    });
  }
}

TEST_P(Conformance, NormRouteKeepsTheBits) {
  for (const WeightType type : {kF32, kF16, kBF16, kQ8_0}) {
    std::vector<std::vector<int32_t>> experts;
    ExpectFusionKeepsBits(GetParam(), [&](TestDevice& device, bool fused) {
      const Tensor<float> x = device.Random(2, 320);
      const Tensor<float> normed = device.Blank(2, x.cols);
      const RmsWeights norm = {device.Random(1, x.cols).data, 0.01f};
      const Projection router = {device.RandomMatrix({type, 96, x.cols}),
                                 device.Blank(2, 96)};
      const ExpertChoice choice = {
          {.sigmoid = true, .groups = 4, .chosen_groups = 2},
          device.Random(1, 96).data,
          device.Blank<int32_t>(2, 6),
          device.Blank(2, 6)};
      Stream& stream = device.stream();
      if (fused) {
        // A launch must leave nothing behind for the next.
        stream.NormRoute(x, {x.data, 1}, normed, router, choice);
        stream.NormRoute(x, norm, normed, router, choice);
      } else {
        stream.RmsNorm(x, norm.weight, norm.epsilon, normed);
        stream.MatMul(normed, {&router, 1});
        stream.Route(router.out, choice);
      }
      experts.push_back(device.Get(choice.experts));
      return std::vector{normed, router.out, choice.weights};
    });
    EXPECT_EQ(experts[0], experts[1]);
  }
}

TEST_P(Conformance, TransformAndStoreKeepsTheBits) {
  for (const int dim : {20, 128, 288}) {
    for (const KvType type : {KvType::kF16, KvType::kQ8}) {
      ExpectFusionKeepsBits(GetParam(), [&](TestDevice& device, bool fused) {
        const std::array first = {1};
        const std::array second = {0};
        const std::array batch = {SequenceRows{0, 3, 0, first},
                                  SequenceRows{3, 2, 0, second}};
        const KvPages kv = device.BlankPages(2, 2, dim, 0, type);
        const Tensor<float> queries = device.Random(5, 4 * dim);
        const Tensor<float> keys = device.Random(5, 2 * dim);
        const Tensor<float> values = device.Random(5, 2 * dim);
        const bool plain = type == KvType::kF16;
        const HeadTransform transform = {
            {device.Random(1, dim).data, 0.1f},
            {plain ? device.Random(1, dim).data : nullptr, 0.2f},
            {dim, 0, plain},
            device.Random(5, plain ? dim : 8)};
        Stream& stream = device.stream();
        if (fused) {
          stream.TransformAndStore(transform, queries, keys, values, batch, kv);
        } else {
          stream.Stream::TransformAndStore(transform, queries, keys, values,
                                           batch, kv);
        }
        const Tensor<float> out = device.Blank(5, 4 * dim);
        stream.Attend({0.1f}, queries, batch, kv, out);
        return std::vector{queries, out};
      });
    }
  }
}

// Four experts with biases, in slots of another order.
struct FourExperts {
  static constexpr int kSize = 256;  // Of every side.

  FourExperts(TestDevice& device, const std::array<WeightType, 3>& types) {
    std::vector<std::byte> packed;
    for (int i = 0; i < 4 * 3; ++i) {
      const Matrix matrix = device.RandomMatrix({types[i % 3], kSize, kSize});
      const std::vector<std::byte> bytes = device.Get(
          Tensor<std::byte>{const_cast<std::byte*>(matrix.data), 1,
                            static_cast<int>(matrix.shape.packed_bytes())});
      packed.insert(packed.end(), bytes.begin(), bytes.end());
    }
    const std::byte* next = device.Put(packed, 1).data;
    for (ExpertWeights& slot : slots) {
      for (int i = 0; Matrix* matrix : {&slot.gate, &slot.up, &slot.down}) {
        *matrix = {{types[i++], kSize, kSize}, next};
        next += matrix->shape.packed_bytes();
      }
      biases.push_back({device.Random(1, kSize).data,
                        device.Random(1, kSize).data,
                        device.Random(1, kSize).data});
    }
  }

  ExpertBank Bank(TestDevice& device,
                  const std::vector<int32_t>& slot_of) const {
    return {slots[0], slots[1].up.data - slots[0].up.data,
            device.Put(slot_of, 1).data, device.Put(biases, 1).data};
  }

  std::array<ExpertWeights, 4> slots;
  std::vector<ExpertBiases> biases;  // By expert.
};

TEST_P(Conformance, RunChosenExpertsKeepsTheBitsAndSkipsThoseWithNoSlot) {
  const std::vector<int32_t> choices = {3, 0, 1, 1, 2, 3};
  for (const auto& types :
       {std::array{kQ4_K, kQ4_K, kQ6_K}, std::array{kQ8_0, kBF16, kF16}}) {
    for (const bool complete : {true, false}) {
      ExpectFusionKeepsBits(GetParam(), [&](TestDevice& device, bool fused) {
        const FourExperts experts(device, types);
        const std::vector<int32_t> slot_of = {2, complete ? 0 : -1, 3, 1};
        const Tensor<float> x = device.Random(2, FourExperts::kSize);
        const Tensor<float> parts = device.Random(6, x.cols);
        const WeightedSum sum = {device.Random(2, 3), 0.7f,
                                 device.Random(2, x.cols)};
        Stream& stream = device.stream();
        if (fused) {
          stream.RunChosenExperts({}, x, experts.Bank(device, slot_of),
                                  device.Put(choices, 3), parts,
                                  complete ? std::optional(sum) : std::nullopt);
          return std::vector{parts, sum.x};
        }
        std::vector<int32_t> all(choices.size());
        std::iota(all.begin(), all.end(), 0);
        for (const int32_t& part : all) {
          const int32_t expert = choices[part];
          if (slot_of[expert] < 0) continue;
          const ExpertGroup group = {experts.slots[slot_of[expert]],
                                     {&all[part / 3], 1},
                                     {&part, 1},
                                     experts.biases[expert]};
          stream.RunExperts({}, x, {&group, 1}, parts);
        }
        if (complete) stream.Combine(parts, all, sum.weights, sum.scale, sum.x);
        return std::vector{parts, sum.x};
      });
    }
  }
}

}  // namespace
}  // namespace amoeba
