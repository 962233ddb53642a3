// The functions that boxkernels._cuda and the tests' emulator both give to Python.
#pragma once

#include "binding/broadcast_call.h"
#include "cuda/kernels.h"

namespace boxkernels::cuda {

template <class T>
void run_broadcast(Stream& stream, const Problem& problem) {
  if (problem.backward || problem.operation == Operation::kIntersect) {
    run_scatter<T>(stream, problem);
  } else if (!try_all_pairs(stream, problem)) {
    run_forward<T>(stream, problem);
  }
}

inline void define_kernels(py::module_& module) {
  TorchNames::get();
  define_broadcast(module, [](const Problem& problem, py::handle tensor) {
    require(problem.dims <= 1 << 30, "on CUDA, boxes may have at most 2^30 dimensions");
    if (problem.pairs == 0) return;
    Stream stream(tensor);
    problem.precision == Dtype::kFloat64 ? run_broadcast<double>(stream, problem)
                                         : run_broadcast<float>(stream, problem);
  });
}

}  // namespace boxkernels::cuda
