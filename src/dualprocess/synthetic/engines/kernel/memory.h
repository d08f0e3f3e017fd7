// The kernel's scratch memory.
#pragma once
#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#if defined(__linux__)
#include <sys/mman.h>
#endif

// Hands out cache-aligned, uninitialised floats. When it ends, its blocks are kept for the next
// call: new pages cost the system as much time as a third of a training step.
class Memory {
  static constexpr int64_t PAGE = 2 << 20;  // Huge pages spare the kernel most of its TLB misses.
  struct Release {
    void operator()(char* data) const { ::operator delete(data, std::align_val_t(PAGE)); }
  };
  struct Block {
    std::unique_ptr<char, Release> data;
    int64_t bytes;
  };
  static inline std::mutex guard;
  static inline std::list<Block> spare;
  std::list<Block> blocks;
  char* next = nullptr;
  int64_t left = 0;

  char* add_block(int64_t bytes) {
    std::lock_guard lock(guard);
    auto found = std::find_if(spare.begin(), spare.end(), [&](auto& b) { return b.bytes == bytes; });
    if (found != spare.end()) {
      blocks.splice(blocks.end(), spare, found);
      return blocks.back().data.get();
    }
    spare.clear();  // They are another model's, and must not pile up.
    std::unique_ptr<char, Release> data(static_cast<char*>(::operator new(bytes, std::align_val_t(PAGE))));
    blocks.push_back({std::move(data), bytes});
#ifdef MADV_HUGEPAGE
    madvise(blocks.back().data.get(), bytes, MADV_HUGEPAGE);
#endif
    return blocks.back().data.get();
  }

 public:
  ~Memory() {
    std::lock_guard lock(guard);
    spare.splice(spare.begin(), blocks);
  }

  float* take(int64_t count) {
    const int64_t bytes = (count / 16 + 1) * 64;
    if (bytes > left) {
      left = (bytes / PAGE + 4) * PAGE;
      next = add_block(left);
    }
    left -= bytes;
    return reinterpret_cast<float*>(std::exchange(next, next + bytes));
  }
};
