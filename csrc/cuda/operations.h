// What each operation does to one pair, and which variants of its kernels are compiled.
#pragma once

#include "core/intersect.h"
#include "core/volume.h"
#include "cuda/rows.h"

namespace boxkernels::cuda {

// kRevisits: whether one pair adds to the same gradient more than once.
template <QueryKind kKind>
struct Scoring {
  static constexpr bool kRevisits = kKind == QueryKind::kGeneral;

  template <class Pairs>
  static BK_DEVICE auto forward(const Pairs& pairs, const Matrix& matrix) {
    return matrix.with_query<kKind>(
        [&](const Query& query) { return score<kKind>(pairs, query, matrix.log); });
  }
  template <class Pairs>
  static BK_DEVICE void scatter(Pairs& pairs, const Matrix& matrix) {
    matrix.with_query<kKind>([&](const Query& query) {
      score_backward<kKind>(pairs, query, matrix.log, pairs.result(), pairs.weight());
    });
  }
};

struct Measuring {
  static constexpr bool kRevisits = false;

  template <class Pairs>
  static BK_DEVICE Score<typename Pairs::Pair> forward(const Pairs& pairs, const Matrix&) {
    return {log_volume(pairs), 0};
  }
  template <class Pairs>
  static BK_DEVICE void scatter(Pairs& pairs, const Matrix&) {
    log_volume_backward(pairs, pairs.result().value, pairs.weight());
  }
};

// Both of its passes produce boxes.
template <bool kBackward>
struct Intersecting {
  static constexpr bool kRevisits = false;

  template <class Pairs>
  static BK_DEVICE void scatter(Pairs& pairs, const Matrix& matrix) {
    const Leaves members = matrix.query().common();
    kBackward ? intersect_backward(pairs, members) : intersect(pairs, members);
  }
};

// Calls visit(work) for a score or a log volume.
template <class Visit>
void with_reduction(const Problem& problem, Visit visit) {
  if (!problem.is_score()) return visit(Measuring{});
  switch (problem.query.kind()) {
    case QueryKind::kBox:
      return visit(Scoring<QueryKind::kBox>{});
    case QueryKind::kConjunction:
      return visit(Scoring<QueryKind::kConjunction>{});
    case QueryKind::kDifference:
      return visit(Scoring<QueryKind::kDifference>{});
    case QueryKind::kGeneral:
      return visit(Scoring<QueryKind::kGeneral>{});
  }
}

// Calls visit(temperatures), whose type also sets how many dimensions a thread takes. float64 and
// general queries are long enough to hide their loads, and get one compact variant each.
template <class T, class Work, class Visit>
void with_temperatures(Stream& stream, const Problem& problem, Visit visit) {
  const int dims = static_cast<int>(problem.dims);
  if constexpr (sizeof(T) == 8 || Work::kRevisits) {
    visit(TemperatureTable<One<T>>(stream, problem.temperatures, dims));
  } else if (has_fixed_temperatures(problem)) {
    visit(FixedTemperatures<Dims<T, 4>>(stream, problem.temperatures, dims));
  } else {
    visit(TemperatureTable<Dims<T, 2>>(stream, problem.temperatures, dims));
  }
}

}  // namespace boxkernels::cuda
