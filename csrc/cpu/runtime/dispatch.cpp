#include "cpu/runtime/dispatch.h"

#include <atomic>
#include <stdexcept>

namespace boxkernels {
namespace {

std::vector<const Kernels*> supported() {
  std::vector<const Kernels*> kernels;
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    kernels.push_back(&avx512::kKernels);
  }
  // Every processor with these two has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    kernels.push_back(&avx2::kKernels);
  }
#endif
  kernels.push_back(&baseline::kKernels);
  return kernels;
}

std::atomic<const Kernels*> active{supported().front()};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels* kernels : supported()) names.emplace_back(kernels->name);
  return names;
}

void use_instruction_set(const std::string& name) {
  std::string choices;
  for (const Kernels* kernels : supported()) {
    if (name == kernels->name) return active.store(kernels);
    choices += std::string(choices.empty() ? "" : ", ") + kernels->name;
  }
  throw std::invalid_argument("this CPU runs " + choices + ", not '" + name + "'");
}

const Kernels& active_kernels() { return *active.load(); }

}  // namespace boxkernels
