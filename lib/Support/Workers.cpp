#include "autopar/Support/Workers.h"

#include "autopar/Support/Error.h"

#include <string>
#include <utility>

namespace autopar {

Workers::Workers(int count, std::chrono::microseconds spin) : spin(spin) {
  threads.reserve(count);
  try {
    for (int worker = 0; worker < count; ++worker)
      threads.emplace_back([this, worker] { serve(worker); });
  } catch (const std::exception &error) {
    stop();
    throw Error("cannot start " + std::to_string(count) + " threads: " + error.what());
  }
}

Workers::~Workers() { stop(); }

void Workers::stop() {
  {
    std::scoped_lock lock(mutex);
    current = nullptr;
    ++generation;
  }
  started.notify_all();
  for (std::thread &thread : threads)
    thread.join();
}

void Workers::await(std::condition_variable &signal, FunctionRef<bool()> isDone) {
  auto deadline = std::chrono::steady_clock::now() + spin;
  while (!isDone()) {
    if (std::chrono::steady_clock::now() >= deadline) {
      std::unique_lock lock(mutex);
      signal.wait(lock, isDone);
      return;
    }
    std::this_thread::yield();
  }
}

void Workers::attempt(int thread) {
  try {
    (*current)(thread);
  } catch (...) {
    std::scoped_lock lock(mutex);
    if (!failure)
      failure = std::current_exception();
  }
}

void Workers::serve(int worker) {
  for (uint64_t seen = 0;; ++seen) {
    await(started, [&] { return generation != seen; });
    if (current == nullptr)
      return;
    attempt(worker);
    if (--running == 0) {
      std::scoped_lock lock(mutex);
      finished.notify_one();
    }
  }
}

void Workers::run(FunctionRef<void(int)> job, bool includeCaller) {
  {
    std::scoped_lock lock(mutex);
    current = &job;
    running = threads.size();
    ++generation;
  }
  started.notify_all();
  if (includeCaller)
    attempt(static_cast<int>(threads.size()));
  await(finished, [&] { return running == 0; });
  current = nullptr;
  if (failure)
    std::rethrow_exception(std::exchange(failure, nullptr));
}

void Workers::runOnEach(FunctionRef<void(int)> job) { run(job, /*includeCaller=*/false); }

void Workers::share(int64_t count, FunctionRef<void(int64_t, int)> task) {
  std::atomic<int64_t> next = 0;
  auto claim = [&](int thread) {
    for (int64_t index = next++; index < count; index = next++)
      task(index, thread);
  };
  if (count <= 1 || threads.empty())
    claim(static_cast<int>(threads.size()));
  else
    run(claim, /*includeCaller=*/true);
}

} // namespace autopar
