// The kernels of the instruction set being compiled; cpu/kernels.h describes them.
#pragma once

#include "cpu/kernels.h"

namespace boxkernels::BK_TARGET {

void run_slice(const Problem&, const Slice&);
void run_tile(const Problem&, const Tile&);

}  // namespace boxkernels::BK_TARGET
