// What each instruction set provides. The tasks run on one thread; scheduling is done elsewhere.
#pragma once

#include "core/problem.h"

namespace boxkernels {

// The pairs whose position along `axis` is in [begin, end).
struct Slice {
  int axis;
  int64_t begin;
  int64_t end;
  char* const* sinks;            // for each operand, in place of its own
  double* temperature_gradient;  // [2, D], added to; or null
};

// Some items, each against the same queries.
struct Tile {
  int item_axis;
  int query_axis;
  int64_t item_count;
  int64_t query_count;
  const int64_t* origin;  // [columns]: the offsets of the first pair
};

struct Kernels {
  const char* name;
  int tile_items[2];  // by precision
  void (*run_slice)(const Problem&, const Slice&);
  void (*run_tile)(const Problem&, const Tile&);
};

// Filled in by cpu/target.cpp, once for each instruction set.
namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

}  // namespace boxkernels
