// boxkernels._cpu

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "binding/broadcast_call.h"
#include "cpu/dispatch.h"
#include "cpu/schedule.h"
#include "cpu/threads.h"

namespace boxkernels {

PYBIND11_MODULE(_cpu, module) {
  TorchNames::get();
  module.def("use_torch_threads", [](uintptr_t address) {
    torch_parallel_for = reinterpret_cast<TorchParallelFor>(address);
  });
  module.def("instruction_sets", instruction_sets);
  module.def("use_instruction_set", use_instruction_set);
  module.def("instruction_set", [] { return active_kernels().name; });

  define_broadcast(module, [](const Problem& problem, py::handle) {
    const py::gil_scoped_release release;
    run_on_cpu(problem);
  });
}

}  // namespace boxkernels
