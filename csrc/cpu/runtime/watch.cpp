#include "cpu/runtime/watch.h"

#include <utility>

#include "core/interruption.h"

namespace boxkernels {
namespace {

thread_local Watch* current_watch = nullptr;

}  // namespace

Watch* Watch::current() { return current_watch; }

Watch::Scope::Scope(Watch* watch) : previous_(std::exchange(current_watch, watch)) {}
Watch::Scope::~Scope() { current_watch = previous_; }

void Watch::check() {
  if (stopped_) throw Stopped{};
  if (!is_caller() || Clock::now() < next_poll_) return;
  try {
    const Scope unwatched(nullptr);  // A signal handler may call the kernels itself.
    poll_();
  } catch (...) {
    reason_ = std::current_exception();
    stopped_ = true;
    throw Stopped{};
  }
  next_poll_ = Clock::now() + kPollInterval;
}

void Watch::wait_for(const std::atomic<int64_t>& unfinished) {
  if (!is_caller()) return;
  // The others are usually about to finish, and a sleep would outlast them.
  const Clock::time_point patience = Clock::now() + std::chrono::milliseconds(2);
  while (unfinished > 0) {
    check();
    if (Clock::now() < patience) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

void check_interruption() {
  if (current_watch) current_watch->check();
}

}  // namespace boxkernels
