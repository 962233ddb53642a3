#pragma once

#include "core/problem.h"

namespace boxkernels {

// Boxes [rows, 2, D] that are looked up by row.
struct Table {
  Operand boxes;
  int64_t row_stride;  // in bytes

  BK_INLINE const char* row(int64_t index) const { return boxes.data + index * row_stride; }
};

}  // namespace boxkernels
