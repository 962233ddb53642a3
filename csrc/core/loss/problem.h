// The sampled losses, as plain pointers and sizes.
#pragma once

#include "core/operands.h"

namespace boxkernels {

enum class Loss : int32_t { kNce, kSoftmax };

struct Objective {
  Loss loss;
  int64_t candidates;  // in each row: the positive, then the negatives
  double negative_weight;
};

struct LossProblem {
  Objective objective;
  Dtype precision;
  int64_t rows;
  int64_t dims;
  // In the backward pass a sink is the table's gradient, already zero; or, if `sparse`, that of
  // each index in turn, to be overwritten.
  Table queries;
  Table items;
  bool sparse;
  const int64_t* query_ids;  // [rows]
  const int64_t* item_ids;   // [rows, candidates]
  TemperatureArguments temperatures;
  // On a GPU, a weight held there that takes the place of the objective's; otherwise null.
  const double* negative_weight;

  void* losses;                // [rows]; null in the backward pass
  void* slopes;                // [rows, candidates]: d loss / d ln(score); written, then read
  const void* upstream;        // [rows]; null in the forward pass
  void* temperature_gradient;  // [2, D], or null
};

}  // namespace boxkernels
