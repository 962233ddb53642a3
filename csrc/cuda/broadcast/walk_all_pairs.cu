// The backward pass for all pairs, in one sweep. Arithmetic bounds it.
//
// A block walks a band of queries along the items together, in a slice of the dimensions. Every few
// steps it sums the items' gradients over the band, in shared memory, and adds them to a part of
// the workspace that is its own. So there are no atomics.

#include <cmath>

#include "cuda/broadcast/walk_gradients.h"

namespace boxkernels::cuda {
namespace {

constexpr int kBand = 32;
constexpr int kRowThreads = kBlockThreads / kBand;

template <class F>
struct WalkTiles {
  using V = typename F::Dim;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocks = 4;
  static constexpr int kSlice = kRowThreads * V::kParts;
  // A tile has a number for each thread to sum. Its rows are padded against bank conflicts.
  static constexpr int kSteps = kThreads / (2 * kSlice);
  static constexpr int kRowFloats = kThreads + kSlice;
  static constexpr int kSharedBytes = kBand * kRowFloats * sizeof(float);

  Walk<F> walk;
  int slices;
  int strips;  // of bands; each has its own part of the items' gradient
  int chunks;  // of steps; each has its own part of the queries'
  int64_t chunk_steps;

  BK_DEVICE void operator()() const {
    const Matrix& matrix = walk.matrix;
    for (int task = blockIdx.x; task < slices * strips * chunks; task += gridDim.x) {
      const int strip = task / slices % strips;
      for (int64_t band = strip; band * kBand < matrix.rows; band += strips) {
        walk_band(band, task % slices * kSlice, strip, task / slices / strips);
      }
    }
  }

  BK_DEVICE void walk_band(int64_t band, int first_dim, int strip, int chunk) const {
    const Matrix& matrix = walk.matrix;
    const int place = threadIdx.x / kRowThreads, offset = threadIdx.x % kRowThreads * V::kParts;
    const int64_t row = band * kBand + place;
    const bool works = row < matrix.rows && first_dim + offset < matrix.dims;
    float* const tile = static_cast<float*>(shared_memory());
    const int64_t first = chunk * chunk_steps;
    WalkGradients<F> pairs(walk, works ? row : 0, works ? first_dim + offset : 0, first);

    // The number that this thread sums in each tile.
    const int summed_step = threadIdx.x / (2 * kSlice), corner = threadIdx.x / kSlice % 2;
    const int dim = first_dim + threadIdx.x % kSlice;
    float* total = reinterpret_cast<float*>(walk.moving.sink.boxes) +
                   ((strip * matrix.steps + first + summed_step) * 2 + corner) * matrix.dims + dim;

    int64_t left = chunk + 1 < chunks ? chunk_steps : matrix.steps - first;
    for (; left > 0; left -= kSteps, total += int64_t{2 * kSteps} * matrix.dims) {
      const int steps = left < kSteps ? left : kSteps;
      const bool sums = summed_step < steps && dim < matrix.dims;
      float sum = sums && band != strip ? *total : 0;
      float* to = tile + place * kRowFloats + offset;
#pragma unroll 1
      for (int i = 0; i < steps; ++i, to += 2 * kSlice, pairs.position.advance()) {
        const Corners<V> gradient = works ? pairs.differentiate() : Corners<V>{0, 0};
        store(to, gradient.lo);
        store(to + kSlice, gradient.hi);
      }
      __syncthreads();  // The tile has been written.
#pragma unroll
      for (int i = 0; i < kBand; ++i) sum += tile[i * kRowFloats + threadIdx.x];
      if (sums) *total = sum;
      __syncthreads();  // It has been read.
    }
    if (works) pairs.finish(chunk * matrix.rows + row);
  }
};

template <class F>
void run_all_pairs(Stream& stream, const BroadcastProblem& problem, const Route& route) {
  using Kernel = WalkTiles<F>;
  const int64_t steps = route.steps(problem), rows = problem.pairs / steps;
  const int64_t bands = divide_up(rows, kBand);
  const int slices = divide_up(problem.dims, Kernel::kSlice);
  // One wave of blocks, in the proportions that need the least workspace.
  const int blocks =
      stream.resident_blocks(entry_point<Kernel>(), Kernel::kThreads, Kernel::kSharedBytes);
  const int cells = std::max(1, blocks / slices);
  const int64_t balanced = std::clamp<int64_t>(std::sqrt(1.0 * cells * rows / steps), 1, cells);
  const int strips = divide_up(bands, divide_up(bands, balanced));
  const int64_t chunk_steps =
      divide_up(divide_up(steps, Kernel::kSteps), cells / strips) * Kernel::kSteps;
  const int chunks = divide_up(steps, chunk_steps);

  const WalkSinks sinks(stream, problem, route, chunks, strips);
  launch(stream, {blocks_for(stream, slices * strips * chunks), 1, Kernel::kSharedBytes},
         Kernel{{stream, problem, route, 1, sinks.sinks}, slices, strips, chunks, chunk_steps});
  sinks.add_up(stream);
}

}  // namespace

void walk_tiles(Stream& stream, const BroadcastProblem& problem, const Route& route) {
  with_form<true>(problem, route, [&](auto form) {
    using F = decltype(form);
    if constexpr (!F::holds(kItem)) run_all_pairs<F>(stream, problem, route);
  });
}

}  // namespace boxkernels::cuda
