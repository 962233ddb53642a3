// The kernels of the instruction set being compiled; cpu/kernels.h describes them.
#pragma once

#include "cpu/kernels.h"

namespace boxkernels::BK_TARGET {

void run_slice(const Problem&, const Slice&);
void run_tile(const Problem&, const Tile&);
void run_loss(const LossProblem&, const LossRows&);
void differentiate_rows(const TrainingProblem&, const Slab&, int64_t begin, int64_t end);
double weigh_pairs(const TrainingProblem&, const Slab* slabs, int count, const Slab& own,
                   void* scales);
void update_rows(const TrainingProblem&, const Slab&, const Update&);
void prepare_tiles(const Catalogue&, int64_t begin, int64_t end);
void run_scan(const SearchProblem&, const Scan&);

}  // namespace boxkernels::BK_TARGET
