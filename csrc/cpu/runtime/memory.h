#pragma once

#include <cstdint>
#include <new>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace boxkernels {

// Asks for huge pages under a new buffer that is about to be filled. Otherwise a large gradient
// costs more in page faults than in arithmetic. It is only advice, so failure is ignored.
inline void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kPage = 2 << 20;
  if (!data || bytes < int64_t{2 * kPage}) return;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(data) + kPage - 1) & ~(kPage - 1);
  const uintptr_t end = (reinterpret_cast<uintptr_t>(data) + bytes) & ~(kPage - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Uninitialised working memory, aligned to cache lines.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : data_(count ? static_cast<T*>(operator new(count * sizeof(T), kAlignment)) : nullptr) {
    advise_huge_pages(data_, count * sizeof(T));
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { operator delete(data_, kAlignment); }

  T* data() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  T* data_;
};

}  // namespace boxkernels
