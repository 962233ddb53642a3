#include "cpu/target.h"

#include "cpu/simd.h"

#define BK_QUOTE(text) #text
#define BK_NAME(target) BK_QUOTE(target)

namespace boxkernels::BK_TARGET {

const Kernels kKernels{BK_NAME(BK_TARGET), sizeof(Vector<float>) * Register<float>::kInterleave,
                       run_slice, run_tile};

}  // namespace boxkernels::BK_TARGET
