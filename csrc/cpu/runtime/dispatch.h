// Chooses the instruction set at run time.
#pragma once

#include <string>
#include <vector>

#include "cpu/runtime/kernels.h"

namespace boxkernels {

// Those this CPU can run, best first.
std::vector<std::string> instruction_sets();
void use_instruction_set(const std::string& name);
const Kernels& active_kernels();

}  // namespace boxkernels
