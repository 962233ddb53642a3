// Splits a backward pass so that every gradient has one owner.
#pragma once

#include <vector>

#include "core/broadcast/problem.h"
#include "cuda/broadcast/matrix.h"

namespace boxkernels::cuda {

// One launch. Some operands are broadcast along `summed_axes` and no others, so that each of their
// boxes belongs to one row of teams.
struct Pass {
  uint64_t summed_axes;
  std::vector<Sink> sinks;  // for each operand
  std::vector<int> owned;   // the operand in each slot
};

// A pass for each way in which operands are broadcast. The first also writes the gradients that
// no pairs share: [B, 1] × [B, K] takes one pass, and all pairs take two. Clears any gradient that
// the passes will add to or leave out.
std::vector<Pass> plan_passes(Stream& stream, const BroadcastProblem& problem, bool revisits);

}  // namespace boxkernels::cuda
