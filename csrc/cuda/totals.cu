#include "cuda/totals.h"

namespace boxkernels::cuda {
namespace {

// Latency bounds it: the arrays are either few, or many and short. So a warp reads 32 neighbours,
// and the warps of a block take the arrays in turn.
template <class T>
struct AddUp {
  static constexpr int kWarps = 16;
  static constexpr int kThreads = kWarps * kWarp;
  const T* parts;
  T* total;
  int64_t count;
  int64_t size;

  BK_DEVICE void operator()() const {
    T* const sums = static_cast<T*>(shared_memory());
    const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    for (int64_t first = blockIdx.x * kWarp; first < size; first += gridDim.x * kWarp) {
      const int64_t i = first + lane;
      T sum = 0;
      if (i < size) {
        for (int64_t part = warp; part < count; part += kWarps) sum += parts[part * size + i];
      }
      sums[threadIdx.x] = sum;
      __syncthreads();
      if (warp == 0 && i < size) {
        for (int other = 1; other < kWarps; ++other) sum += sums[other * kWarp + lane];
        total[i] = sum;
      }
      __syncthreads();
    }
  }
};

}  // namespace

template <class T>
void Partials<T>::add_up(Stream& stream) const {
  if (parts_ == total_) return;
  const Grid grid{blocks_for(stream, divide_up(size_, kWarp)), 1, AddUp<T>::kThreads * sizeof(T)};
  launch(stream, grid, AddUp<T>{parts_, total_, count_, size_});
}

template class Partials<float>;
template class Partials<double>;

}  // namespace boxkernels::cuda
