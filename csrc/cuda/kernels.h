// The kernels of the broadcasting operations. T is the problem's precision.
#pragma once

#include "core/problem.h"
#include "cuda/stream.h"

namespace boxkernels::cuda {

// A number for each pair: the forward pass of a score or a log volume.
template <class T>
void run_forward(Stream& stream, const Problem& problem);

// The same from tiles. Returns false, having done nothing, if the problem does not suit them.
bool try_all_pairs(Stream& stream, const Problem& problem);

// Boxes: every backward pass, and the forward pass of an intersection.
template <class T>
void run_scatter(Stream& stream, const Problem& problem);

}  // namespace boxkernels::cuda
