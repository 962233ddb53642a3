// boxkernels._cuda

#include "cuda/runtime/bindings.h"

PYBIND11_MODULE(_cuda, module) {
  boxkernels::cuda::define_kernels(module);
  module.def("architectures", [] { return pybind11::str(BK_ARCHITECTURES).attr("split")(); });
}
