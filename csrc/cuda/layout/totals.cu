#include "cuda/layout/totals.h"

namespace boxkernels::cuda {
namespace {

// Longer sums take several launches, since latency would bound a few threads with much to add.
constexpr int kMostParts = 64;

// Adds up every `stride`-th element. `to` may be `from`.
template <class T>
struct AddStrided {
  const T* from;
  T* to;
  int64_t stride;
  int64_t end;

  BK_DEVICE void operator()(int64_t first) const {
    T sum = 0;
#pragma unroll 16
    for (int64_t i = first; i < end; i += stride) sum += from[i];
    to[first] = sum;
  }
};

}  // namespace

template <class T>
void Partials<T>::add_up(Stream& stream) const {
  for (int64_t count = count_; count > 1;) {
    const int64_t left = divide_up(count, kMostParts), stride = left * size_;
    launch_for_each(stream, stride,
                    AddStrided<T>{parts_, left > 1 ? parts_ : total_, stride, count * size_});
    count = left;
  }
}

template class Partials<float>;
template class Partials<double>;

}  // namespace boxkernels::cuda
