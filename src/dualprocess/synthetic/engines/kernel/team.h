// Threads that share numbered tasks.
#pragma once
#include <atomic>
#include <cstdint>
#include <system_error>
#include <thread>
#include <vector>
#if defined(__SSE__)
#include <xmmintrin.h>
#endif

// Subnormal numbers are many times slower on x86, and far too small to matter here.
struct FlushToZero {
#if defined(__SSE__)
  unsigned before = _mm_getcsr();
  FlushToZero() { _mm_setcsr(before | 0x8040); }
  ~FlushToZero() { _mm_setcsr(before); }
#else
  FlushToZero() {}
#endif
};

// Every member runs the same code and meets the same `share` calls. A task's result never depends
// on who does it, so the number of threads does not change a single bit.
class Member {
  std::atomic<int64_t>&claimed, &finished;
  int64_t first = 0;  // Tasks are numbered on from one `share` to the next.

 public:
  const int index;
  Member(int index, std::atomic<int64_t>& claimed, std::atomic<int64_t>& finished)
      : claimed(claimed), finished(finished), index(index) {}

  // Returns once task(0) .. task(count - 1) are done, by whichever members were free.
  template <class Task>
  void share(int64_t count, Task task) {
    const int64_t end = first + count;
    for (int64_t next = claimed.load(); next < end;)
      if (claimed.compare_exchange_weak(next, next + 1)) {
        task(next - first);
        finished++;
        next = claimed.load();
      }
    while (finished.load() < end) std::this_thread::yield();
    first = end;
  }
};

template <class Body>
void run_team(int size, Body body) {
  std::atomic<int64_t> claimed{0}, finished{0};
  auto work = [&](int index) {
    FlushToZero flush;
    Member member(index, claimed, finished);
    body(member);
  };
  std::vector<std::thread> others;
  others.reserve(size);
  try {
    for (int index = 1; index < size; index++) others.emplace_back(work, index);
  } catch (const std::system_error&) {
    // No more threads are to be had. Those that started do all the tasks.
  }
  work(0);
  for (auto& thread : others) thread.join();
}
