// Each of these divides a problem into tasks and runs them on torch's threads.
#pragma once

#include "core/search.h"
#include "core/training.h"

namespace boxkernels {

void run_on_cpu(const Problem& problem);
void run_on_cpu(const LossProblem& problem);
void run_on_cpu(const TrainingProblem& problem);
void run_on_cpu(const SearchProblem& problem);
void prepare_on_cpu(const Catalogue& catalogue);

}  // namespace boxkernels
