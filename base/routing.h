#ifndef AMOEBA_BASE_ROUTING_H_
#define AMOEBA_BASE_ROUTING_H_

namespace amoeba {

// How a router's logits become a choice of experts, and their weights.
//
// An expert's score is the softmax of the logits, or its logit's sigmoid. Its
// merit is that score plus any choice bias. Experts are chosen by merit, with
// ties to the lower id, and weigh `scale` times their score.
struct RoutingRule {
  bool sigmoid = false;
  bool normalize = true;  // Makes the chosen scores sum to one.
  float scale = 1;
  // Experts form equal groups of consecutive ids, and only the best
  // `chosen_groups` take part. A group counts for its best merit, or for the
  // sum of its best two.
  int groups = 1;
  int chosen_groups = 1;
  bool groups_by_best_two = false;
  // With `sigmoid`, the root of a logit's softplus takes the sigmoid's place.
  bool root_softplus = false;
  // If not negative, SparseMixer's threshold. A chosen expert then weighs its
  // share of a softmax over itself and the lower logits that are near it: no
  // further than this share of the larger of its logit and their magnitude.
  float mixer_margin = -1;
};

inline constexpr int kMaxExperts = 1024;  // In a layer.

}  // namespace amoeba

#endif  // AMOEBA_BASE_ROUTING_H_
