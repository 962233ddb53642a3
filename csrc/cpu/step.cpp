// The two halves of a training step; cpu/schedule_training.cpp describes the whole.

#include "core/adam.h"
#include "core/sampling.h"
#include "cpu/indexed_rows.h"
#include "cpu/target.h"

namespace boxkernels::BK_TARGET {
namespace {

// Fills in the ids of rows [begin, end) and each one's weight, which `losses` holds for now.
template <class T>
void draw_rows(const TrainingProblem& problem, const Step& step, int64_t begin, int64_t end) {
  const int64_t candidates = problem.objective.candidates, start = step.index * problem.batch_size;
  const Sampler sampler(problem.key, problem.pairs, problem.items.rows, candidates - 1);
  // In two loops, so that the cache misses of the second overlap.
  for (int64_t row = begin; row < end; ++row) {
    step.query_ids()[row] = sampler.pair(start + row);
    for (int64_t j = 1; j < candidates; ++j) {
      step.item_ids()[row * candidates + j] = sampler.negative(start + row, j - 1);
    }
  }
  for (int64_t row = begin; row < end; ++row) {
    const int64_t pair = step.query_ids()[row];
    step.query_ids()[row] = problem.query_ids[pair];
    step.item_ids()[row * candidates] = problem.item_ids[pair];
    step.losses[row] = problem.weights ? static_cast<const T*>(problem.weights)[pair] : 1;
  }
}

// Arithmetic bounds this half.
template <class T>
void differentiate(const TrainingProblem& problem, const Step& step, int64_t begin, int64_t end) {
  const int64_t candidates = problem.objective.candidates, dims = problem.dims, width = 2 * dims;
  constexpr int kGroup = smaller(kWidth<T>, kStepGroup);
  T* const gradients = static_cast<T*>(step.gradients);
  T* const scales = static_cast<T*>(step.scales);
  draw_rows<T>(problem, step, begin, end);
  IndexedRows<T> layout(problem.table(problem.queries), problem.table(problem.items), dims,
                        candidates, problem.temperatures);
  const Scratch<T> query_parts(kGroup * candidates * width);

  for (int64_t group = begin; group < end; group += kGroup) {
    const int rows = smaller<int64_t>(kGroup, end - group);
    const int64_t first_entry = step.rows + group * candidates;
    T* const slopes = scales + first_entry;
    layout.for_each_pack(
        step.query_ids() + group, step.ids + first_entry, rows, [&](int64_t first) {
          if (problem.items.moments) {
            layout.direct(kItem, true,
                          [&](int i) { return gradients + (first_entry + first + i) * width; });
          }
          layout.direct(kQuery.operand, true,
                        [&](int i) { return query_parts.data() + (first + i) * width; });
          layout.write(slopes + first, sweep_both_ways(layout.pairs, kQuery));
        });
    const auto losses = layout.take_losses(problem.objective, slopes, rows);

    for (int row = 0; row < rows; ++row) {
      const T share = static_cast<T>(step.losses[group + row] / step.rows);
      step.losses[group + row] *= losses.part[0][row];
      T* const row_slopes = slopes + row * candidates;
      for (int64_t j = 0; j < candidates; ++j) row_slopes[j] *= share;
      scales[group + row] = 1;
      for_each_block_of<T>(width, [&](Block at) BK_INLINE_LAMBDA {
        OneRegister<T> sum = 0;
        for (int64_t j = 0; j < candidates; ++j) {
          const T* const part = query_parts.data() + (row * candidates + j) * width;
          sum = mul_add(OneRegister<T>::of(load(part, at)), row_slopes[j], sum);
        }
        store(gradients + (group + row) * width, at, sum.part[0]);
      });
    }
  }
}

// Memory bounds this half: the rows lie all over the tables, so each is fetched well ahead.
template <class T>
void update(const TrainingProblem& problem, const Step& step, const TouchedRow* touched,
            int64_t count) {
  using V = OneRegister<T>;
  constexpr int kLookahead = 4, kChunk = 8;
  const int64_t width = 2 * problem.dims, row_bytes = smaller<int64_t>(width * sizeof(T), 1024);
  const T* const gradients = static_cast<const T*>(step.gradients);
  const T* const scales = static_cast<const T*>(step.scales);
  const auto adam = Adam<V>::of(problem, step.index);

  for (const TouchedRow* row = touched; row < touched + count; ++row) {
    const TouchedRow& later = row[smaller<int64_t>(kLookahead, touched + count - 1 - row)];
    for (int64_t line = 0; line < row_bytes; line += 64) {
      prefetch(later.box, line);
      prefetch(later.moments, line);
      prefetch(static_cast<T*>(later.moments) + width, line);
      prefetch(gradients + later.entry * width, line);
    }
    T* const box = static_cast<T*>(row->box);
    T* const first = static_cast<T*>(row->moments);
    // Sums several registers of gradient in one walk along the row's entries.
    const auto apply = [&](auto lanes, Block start) BK_INLINE_LAMBDA {
      using Sum = decltype(lanes);
      const auto block = [&](int i) BK_INLINE_LAMBDA {
        return Block{start.first + i * kWidth<T>, start.count};
      };
      for (int64_t entry = row->entry; entry >= 0; entry = step.earlier[entry]) {
        const T* const gradient = gradients + entry * width;
        lanes =
            mul_add(Sum::generate([&](int i) BK_INLINE_LAMBDA { return load(gradient, block(i)); }),
                    scales[entry], lanes);
      }
      lanes.for_each([&](int i, Vector<T> gradient) BK_INLINE_LAMBDA {
        const Block at = block(i);
        V value = V::of(load(box, at)), mean = V::of(load(first, at)),
          square = V::of(load(first + width, at));
        adam.update(V::of(gradient), value, mean, square);
        store(box, at, value.part[0]);
        store(first, at, mean.part[0]);
        store(first + width, at, square.part[0]);
      });
    };
    int64_t done = 0;
    for (; done + kChunk * kWidth<T> <= width; done += kChunk * kWidth<T>) {
      apply(Lanes<Register<T>, kChunk>(0), Block{done, kWidth<T>});
    }
    for (; done < width; done += kWidth<T>) {
      apply(V(0), Block{done, static_cast<int>(smaller<int64_t>(kWidth<T>, width - done))});
    }
  }
}

}  // namespace

void differentiate_rows(const TrainingProblem& problem, const Step& step, int64_t begin,
                        int64_t end) {
  [[maybe_unused]] const FlushToZero flush;
  const auto run =
      problem.precision == Dtype::kFloat64 ? differentiate<double> : differentiate<float>;
  run(problem, step, begin, end);
}

void update_rows(const TrainingProblem& problem, const Step& step, const TouchedRow* rows,
                 int64_t count) {
  [[maybe_unused]] const FlushToZero flush;
  const auto run = problem.precision == Dtype::kFloat64 ? update<double> : update<float>;
  run(problem, step, rows, count);
}

}  // namespace boxkernels::BK_TARGET
