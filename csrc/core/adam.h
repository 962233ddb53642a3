// Adam, as torch.optim.SparseAdam applies it to the rows that a step touches.
#pragma once

#include "core/lanes.h"

namespace boxkernels::BK_TARGET {

template <class V>
struct Adam {
  V first_rate;   // 1 - β1
  V second_rate;  // 1 - β2
  V epsilon;
  V step_size;

  BK_INLINE void update(const V& gradient, V& parameter, V& first, V& second) const {
    first = mul_add(gradient - first, first_rate, first);
    second = mul_add(mul_add(gradient, gradient, -second), second_rate, second);
    parameter = parameter - step_size * (first / (square_root(second) + epsilon));
  }
};

}  // namespace boxkernels::BK_TARGET
