// Moves boxes between memory and a thread's registers, 16 bytes at a time where they are aligned.
#pragma once

#include "core/problem.h"
#include "core/region.h"
#include "cuda/register.h"

namespace boxkernels::cuda {

// An X that is moved with the widest instructions that its size allows.
template <class X>
struct alignas(sizeof(X) < 16 ? sizeof(X) : 16) Packet {
  X value;
};

template <class X>
BK_DEVICE X load(const void* from) {
  const Packet<X> packet = *aligned<const Packet<X>>(from);
  return packet.value;
}

template <class X>
BK_DEVICE void store(void* to, const X& value) {
  *aligned<Packet<X>>(to) = {value};
}

template <class V>
BK_DEVICE Corners<V> operator+(const Corners<V>& a, const Corners<V>& b) {
  return {a.lo + b.lo, a.hi + b.hi};
}

// How a tensor stores each of its boxes.
struct BoxFormat {
  int64_t corner_stride;  // in elements
  int64_t dim_stride;
  Dtype dtype;
  bool packed;  // a thread's dimensions are adjacent and aligned, and none is past D
  bool native;  // packed, and of the type that the kernel computes in

  // `batch_strides` is the bitwise or of the strides between boxes, in bytes.
  static BoxFormat of(const Operand& operand, int64_t batch_strides, int64_t dims, int lanes,
                      Dtype precision) {
    const int bytes = lanes * element_size(operand.dtype);
    const bool packed = operand.dim_stride == 1 && dims % lanes == 0 &&
                        operand.corner_stride % lanes == 0 &&
                        (reinterpret_cast<uintptr_t>(operand.data) | batch_strides) % bytes == 0;
    return {operand.corner_stride, operand.dim_stride, operand.dtype, packed,
            packed && operand.dtype == precision};
  }
};

// Any dtype and strides. A real call, or its eight cases would be most of every kernel's code.
template <class V, class T>
BK_DEVICE_CALL Corners<V> convert_box(const char* box, BoxFormat format, int first, int dims,
                                      T reach) {
  return with_elements(box, format.dtype, [&](const auto* lo) {
    using Element = std::decay_t<decltype(*lo)>;
    const auto corners = [&](auto read) {
      return Corners<V>{read(lo, -reach), read(lo + format.corner_stride, reach)};
    };
    if (format.packed) {
      return corners([&](const Element* row, T) {
        const auto packet = *aligned<const Packet<Element[V::kParts]>>(row + first);
        return V::generate([&](int i) { return T(widen(packet.value[i])); });
      });
    }
    return corners([&](const Element* row, T padding) {
      return V::generate([&](int i) {
        return first + i < dims ? T(widen(row[(first + i) * format.dim_stride])) : padding;
      });
    });
  });
}

// The dimensions from `first` on. Past `dims`, the box is [-reach, reach].
template <class V, class T = typename V::Scalar>
BK_DEVICE Corners<V> load_box(const char* box, const BoxFormat& format, int first, int dims,
                              T reach) {
  if (!format.native) return convert_box<V>(box, format, first, dims, reach);
  const T* const lo = reinterpret_cast<const T*>(box) + first;
  return {load<V>(lo), load<V>(lo + format.corner_stride)};
}

// Into a contiguous [2, dims] in global memory that torch has aligned.
template <class V, class T>
BK_DEVICE void store_box(T* box, int first, int dims, const Corners<V>& corners) {
  T *const lo = box + first, *const hi = lo + dims;
  if (dims % V::kParts == 0) {
    store_whole(aligned<Packet<V>>(lo), {corners.lo});
    store_whole(aligned<Packet<V>>(hi), {corners.hi});
    return;
  }
  corners.lo.for_each([&](int i, T x) {
    if (first + i >= dims) return;
    lo[i] = x;
    hi[i] = corners.hi.part[i];
  });
}

}  // namespace boxkernels::cuda
