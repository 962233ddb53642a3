#pragma once

#include "core/problem.h"

namespace boxkernels {

// Divides a problem into tasks and runs them on torch's threads.
void run_on_cpu(const Problem& problem);

}  // namespace boxkernels
