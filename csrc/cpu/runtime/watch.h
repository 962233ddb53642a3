// Stops a long call on all of its threads. The thread that made the call polls for a reason, and
// the others see a flag.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <thread>

namespace boxkernels {

class Watch {
 public:
  // Calls work(), and meanwhile poll() some twenty times a second. If poll() throws, the work is
  // abandoned and that exception is passed on.
  template <class Work>
  static void over(Work work, void (*poll)()) {
    Watch watch(poll);
    const Scope scope(&watch);
    try {
      work();
    } catch (const Stopped&) {
      std::rethrow_exception(watch.reason_);
    }
  }

  // The watch over this thread's work, or null.
  static Watch* current();

  // Puts this thread's work under a watch, or under none, while it lives.
  class Scope {
   public:
    explicit Scope(Watch* watch);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    Watch* previous_;
  };

  void check();
  // On the calling thread, keeps polling until the others have brought `unfinished` to 0. It could
  // not poll from inside torch's barrier.
  void wait_for(const std::atomic<int64_t>& unfinished);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPollInterval{50};
  struct Stopped {};

  explicit Watch(void (*poll)()) : poll_(poll) {}
  bool is_caller() const { return std::this_thread::get_id() == caller_; }

  void (*const poll_)();
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_poll_ = Clock::now() + kPollInterval;
  std::atomic<bool> stopped_{false};
  std::exception_ptr reason_;
};

}  // namespace boxkernels
