// The parts of a training step; cpu/train/schedule.cpp describes the whole.

#include <initializer_list>

#include "core/train/adam.h"
#include "core/train/sampling.h"
#include "cpu/loss/indexed_rows.h"
#include "cpu/runtime/target.h"

namespace boxkernels::BK_TARGET {
namespace {

template <class T>
void draw_rows(const TrainingProblem& problem, const Slab& slab, int64_t begin, int64_t end) {
  const int64_t candidates = problem.objective.candidates, start = slab.step * problem.batch_size;
  const Sampler sampler(problem.key, problem.pairs, problem.items.rows, candidates - 1);
  // In two loops, so that the cache misses of the second overlap.
  for (int64_t row = begin; row < end; ++row) {
    slab.query_ids()[row] = sampler.pair(start + row);
    for (int64_t j = 1; j < candidates; ++j) {
      slab.item_ids()[row * candidates + j] = sampler.negative(start + row, j - 1);
    }
  }
  for (int64_t row = begin; row < end; ++row) {
    const int64_t pair = slab.query_ids()[row];
    slab.query_ids()[row] = problem.query_ids[pair];
    slab.item_ids()[row * candidates] = problem.item_ids[pair];
    static_cast<T*>(slab.weights)[row] =
        problem.weights ? static_cast<const T*>(problem.weights)[pair] : 1;
  }
}

// Arithmetic bounds this part.
template <class T>
void differentiate(const TrainingProblem& problem, const Slab& slab, int64_t begin, int64_t end) {
  const int64_t candidates = problem.objective.candidates, width = 2 * slab.dims;
  draw_rows<T>(problem, slab, begin, end);
  IndexedRows<T> layout(slab.queries.boxes, slab.items.boxes, slab.dims, candidates,
                        problem.temperatures.from(slab.first_dim));
  const int64_t start = begin * candidates;
  layout.for_each_pack(
      slab.query_ids() + begin, slab.item_ids() + start, end - begin, [&](int64_t first) {
        const auto in = [&](void* gradients) {
          return [=](int i) { return static_cast<T*>(gradients) + (start + first + i) * width; };
        };
        if (problem.items.moments) layout.direct(kItem, true, in(slab.item_gradients));
        layout.direct(kQuery.operand, true, in(slab.query_gradients));
        layout.write(static_cast<T*>(slab.log2_scores) + start + first,
                     sweep_both_ways(layout.pairs, kQuery));
      });
}

template <class T>
double weigh(const TrainingProblem& problem, const Slab* slabs, int count, const Slab& own,
             void* memory) {
  const int64_t candidates = problem.objective.candidates, pairs = own.rows * candidates;
  T* const scales = static_cast<T*>(memory);
  clear(scales, pairs);
  for (const Slab* slab = slabs; slab < slabs + count; ++slab) {
    for_each_block_of<T>(pairs, [&](Block at) BK_INLINE_LAMBDA {
      accumulate(scales, at, load(static_cast<const T*>(slab->log2_scores), at));
    });
  }
  double total = 0;
  for_each_block_of<T>(own.rows, [&](Block rows) {
    const auto weights = OneRegister<T>::of(load(static_cast<const T*>(own.weights), rows));
    const auto losses = weights * take_losses(problem.objective, scales + rows.first * candidates,
                                              rows.count, weights / T(own.rows));
    for (int row = 0; row < rows.count; ++row) total += lane(losses, row);
  });
  return total;
}

// Memory bounds this part: the rows lie all over the tables, so each is fetched well ahead.
template <class T>
void update(const TrainingProblem& problem, const Slab& slab, const Update& task) {
  using V = OneRegister<T>;
  constexpr int64_t kLookahead = 6;
  const int64_t dims = slab.dims, width = 2 * dims, candidates = problem.objective.candidates;
  const T* const scales = static_cast<const T*>(task.scales);
  const auto adam = Adam<V>::of(problem, slab.step);
  struct Row {
    T* box;
    int64_t corner_stride;
    T* moments;
  };
  const auto row_of = [&](int64_t entry) BK_INLINE_LAMBDA {
    const SlabTable& table = entry < slab.rows ? slab.queries : slab.items;
    const int64_t id = slab.ids[entry];
    return Row{reinterpret_cast<T*>(const_cast<char*>(table.boxes.row(id))),
               table.boxes.boxes.corner_stride,
               reinterpret_cast<T*>(table.moments) + id * 2 * width};
  };
  const auto pair_of = [&](int64_t entry) {
    return entry < slab.rows ? entry * candidates : entry - slab.rows;
  };
  const auto gradients_of = [&](int64_t entry) {
    return static_cast<const T*>(entry < slab.rows ? slab.query_gradients : slab.item_gradients);
  };

  for (int64_t index = 0; index < task.count; ++index) {
    const int64_t coming = task.last_entries[smaller(index + kLookahead, task.count - 1)];
    const Row later = row_of(coming), row = row_of(task.last_entries[index]);
    prefetch_box(later.box, later.corner_stride * sizeof(T), dims * sizeof(T));
    prefetch_box(later.moments, width * sizeof(T), width * sizeof(T));
    for (int64_t entry : {coming, task.earlier[coming] < 0 ? coming : task.earlier[coming]}) {
      prefetch_box(gradients_of(entry) + pair_of(entry) * width, dims * sizeof(T),
                   dims * sizeof(T));
    }

    // Sums both corners of a few blocks in one walk along the row's entries.
    const auto apply = [&](auto sum, Block start) BK_INLINE_LAMBDA {
      using Sum = decltype(sum);
      const auto block = [&](int i) BK_INLINE_LAMBDA {
        return Block{start.first + i / 2 * kWidth<T>, start.count};
      };
      const auto add = [&](const void* gradients, int64_t pair) BK_INLINE_LAMBDA {
        const T* const gradient = static_cast<const T*>(gradients) + pair * width;
        sum = mul_add(Sum::generate([&](int i) BK_INLINE_LAMBDA {
                        return load(gradient + i % 2 * dims, block(i));
                      }),
                      scales[pair], sum);
      };
      for (int64_t entry = task.last_entries[index]; entry >= 0; entry = task.earlier[entry]) {
        if (entry >= slab.rows) {
          add(slab.item_gradients, pair_of(entry));
        } else {
          for (int64_t j = 0; j < candidates; ++j) add(slab.query_gradients, pair_of(entry) + j);
        }
      }
      sum.for_each([&](int i, Vector<T> gradient) BK_INLINE_LAMBDA {
        const Block at = block(i);
        T *const corner = row.box + i % 2 * row.corner_stride, *const first =
                                                                   row.moments + i % 2 * dims;
        V value = V::of(load(corner, at)), mean = V::of(load(first, at)),
          square = V::of(load(first + width, at));
        adam.update(V::of(gradient), value, mean, square);
        store(corner, at, value.part[0]);
        store(first, at, mean.part[0]);
        store(first + width, at, square.part[0]);
      });
    };
    constexpr int kBlocks = smaller<int>(4, kSlabDims / kWidth<T>);
    int64_t done = 0;
    for (; done + kBlocks * kWidth<T> <= dims; done += kBlocks * kWidth<T>) {
      apply(Lanes<Register<T>, 2 * kBlocks>(0), Block{done, kWidth<T>});
    }
    for (; done < dims; done += kWidth<T>) {
      apply(Lanes<Register<T>, 2>(0),
            Block{done, static_cast<int>(smaller<int64_t>(kWidth<T>, dims - done))});
    }
  }
}

bool in_float64(const TrainingProblem& problem) { return problem.precision == Dtype::kFloat64; }

}  // namespace

void differentiate_rows(const TrainingProblem& problem, const Slab& slab, int64_t begin,
                        int64_t end) {
  [[maybe_unused]] const FlushToZero flush;
  (in_float64(problem) ? differentiate<double> : differentiate<float>)(problem, slab, begin, end);
}

double weigh_pairs(const TrainingProblem& problem, const Slab* slabs, int count, const Slab& own,
                   void* scales) {
  [[maybe_unused]] const FlushToZero flush;
  return (in_float64(problem) ? weigh<double> : weigh<float>)(problem, slabs, count, own, scales);
}

void update_rows(const TrainingProblem& problem, const Slab& slab, const Update& task) {
  [[maybe_unused]] const FlushToZero flush;
  (in_float64(problem) ? update<double> : update<float>)(problem, slab, task);
}

}  // namespace boxkernels::BK_TARGET
