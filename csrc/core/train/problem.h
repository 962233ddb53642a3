// The trainer, as plain pointers and sizes.
#pragma once

#include "core/loss/problem.h"

namespace boxkernels {

// A contiguous table that the trainer updates in place.
struct TrainedTable {
  void* boxes;    // [rows, 2, D]
  void* moments;  // [rows, 4 D], laid out as the back end likes; null if the table is frozen
  int64_t rows;
};

// Some consecutive steps of an epoch.
struct TrainingProblem {
  Objective objective;
  Dtype precision;
  int64_t dims;
  TrainedTable queries;
  TrainedTable items;  // either the same table as `queries`, or apart from it
  TemperatureArguments temperatures;
  double beta1;
  double beta2;
  double epsilon;

  int64_t pairs;
  const int64_t* query_ids;  // [pairs]
  const int64_t* item_ids;   // [pairs]
  const void* weights;       // [pairs], or null
  uint64_t key;              // of this epoch's order and negatives; see core/train/sampling.h
  int64_t batch_size;

  int64_t first_step;
  int64_t end_step;
  // Both over the whole epoch's steps. A step size is the learning rate with Adam's bias
  // correction.
  const double* step_sizes;
  // The weighted sum of a step's row losses. If it is NaN, that step and all after it are skipped.
  double* step_losses;

  // Where the items begin when the rows of both tables are numbered together.
  BK_INLINE int64_t item_offset() const { return queries.boxes == items.boxes ? 0 : queries.rows; }
  BK_INLINE Table table(const TrainedTable& trained) const {
    return {{static_cast<const char*>(trained.boxes), nullptr, dims, 1, trained.rows, precision},
            2 * dims * element_size(precision)};
  }
  BK_INLINE int64_t rows_in(int64_t step) const {
    const int64_t left = pairs - step * batch_size;
    return left < batch_size ? left : batch_size;
  }
};

}  // namespace boxkernels
