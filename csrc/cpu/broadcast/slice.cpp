#include "cpu/broadcast/narrow_pack.h"
#include "cpu/broadcast/row_pack.h"
#include "cpu/broadcast/slice_runner.h"
#include "cpu/runtime/target.h"

namespace boxkernels::BK_TARGET {

void run_slice(const BroadcastProblem& problem, const Slice& slice) {
  [[maybe_unused]] const FlushToZero flush;
  if (problem.precision == Dtype::kFloat64)
    return SliceRunner<RowPack, double>(problem, slice).run();
  if (2 * problem.dims <= kWidth<float>)
    return SliceRunner<NarrowPack, float>(problem, slice).run();
  SliceRunner<RowPack, float>(problem, slice).run();
}

}  // namespace boxkernels::BK_TARGET
