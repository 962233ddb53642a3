// boxkernels._cpu

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "binding/broadcast_call.h"
#include "binding/search_call.h"
#include "binding/training_call.h"
#include "core/sampling.h"
#include "cpu/dispatch.h"
#include "cpu/schedule.h"
#include "cpu/threads.h"

namespace boxkernels {

PYBIND11_MODULE(_cpu, module) {
  TorchNames::get();
  module.def("use_torch_threads", [](uintptr_t parallel_for, uintptr_t thread_count) {
    torch_parallel_for = reinterpret_cast<TorchParallelFor>(parallel_for);
    torch_get_num_threads = reinterpret_cast<TorchThreadCount>(thread_count);
  });
  module.def("instruction_sets", instruction_sets);
  module.def("use_instruction_set", use_instruction_set);
  module.def("instruction_set", [] { return active_kernels().name; });

  const auto run = [](const auto& problem, py::handle) {
    const py::gil_scoped_release release;
    run_on_cpu(problem);
  };
  const auto prepare = [](const Catalogue& catalogue, py::handle) {
    const py::gil_scoped_release release;
    prepare_on_cpu(catalogue);
  };
  define_broadcast(module, run);
  define_sampled_loss(module, run);
  define_train(module, run);
  define_search(module, prepare, run);

  module.def(
      "draw_samples", [](uint64_t key, int64_t items, py::handle order, py::handle negatives) {
        const TensorView shape(negatives);
        const host::Sampler sampler(key, shape.size(0), items, shape.size(1));
        int64_t* pair = elements_of<int64_t>(order);
        int64_t* negative = elements_of<int64_t>(negatives);
        for (int64_t position = 0, count = shape.size(1); position < shape.size(0); ++position) {
          *pair++ = sampler.pair(position);
          for (int64_t index = 0; index < count; ++index)
            *negative++ = sampler.negative(position, index);
        }
      });
}

}  // namespace boxkernels
