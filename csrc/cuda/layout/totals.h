// Gradients that several pairs add into, summed without atomics and so always in the same order.
#pragma once

#include "cuda/layout/memory.h"
#include "cuda/layout/teams.h"

namespace boxkernels::cuda {

// The dimensions that a thread holds in one of its rounds over a box.
struct Block {
  int first;
  int round;
};

// A thread's own running sums, in slots of one box each. Which slot a leaf adds to is known only at
// run time, which rules out registers. Laid out as [slot, round, corner, thread], they are free of
// bank conflicts at any team width.
template <class V>
struct Totals {
  Packet<V>* mine;
  int rounds;

  static BK_INLINE int64_t packets_per_block(int slots, int rounds) {
    return int64_t{slots} * rounds * 2 * kBlockThreads;
  }

  BK_DEVICE void clear(int slot, Block at) const { write(slot, at, {0, 0}); }
  BK_DEVICE void add(int slot, Block at, const Corners<V>& x) const {
    write(slot, at, read(slot, at, 0) + x);
  }
  // Over this thread and its counterparts in the next teams, `count` in all, after a barrier.
  BK_DEVICE Corners<V> across(const Team& team, int count, int slot, Block at) const {
    Corners<V> sum = read(slot, at, 0);
#pragma unroll 1
    for (int other = 1; other < count; ++other) sum = sum + read(slot, at, other * team.width);
    return sum;
  }

 private:
  BK_DEVICE Packet<V>* place(int slot, Block at) const {
    return mine + int64_t{slot * rounds + at.round} * (2 * kBlockThreads);
  }
  BK_DEVICE Corners<V> read(int slot, Block at, int threads_on) const {
    const Packet<V>* const lo = place(slot, at) + threads_on;
    return {load<V>(lo), load<V>(lo + kBlockThreads)};
  }
  BK_DEVICE void write(int slot, Block at, const Corners<V>& x) const {
    store(place(slot, at), x.lo);
    store(place(slot, at) + kBlockThreads, x.hi);
  }
};

// A sum of `count` arrays, each written by different blocks. A single one is written in place.
template <class T>
class Partials {
 public:
  Partials(Stream& stream, T* total, int64_t count, int64_t size)
      : total_(total),
        parts_(count > 1 ? allocate<T>(stream, count * size) : total),
        count_(count),
        size_(size) {}

  T* data() const { return parts_; }  // [count, size]
  void add_up(Stream& stream) const;

 private:
  T* total_;
  T* parts_;
  int64_t count_;
  int64_t size_;
};

}  // namespace boxkernels::cuda
