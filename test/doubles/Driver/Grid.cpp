// Runs a lowered kernel's threads one at a time, in a scrambled order. Where they meet at barriers
// and shuffles each is a fiber, and a warp runs as far as it can before the next one starts.

#include "Grid.h"

#include "Fiber.h"
#include "State.h"

#include <array>
#include <cstring>
#include <numeric>
#include <unordered_map>

namespace autopar::doubles {

namespace {
constexpr int64_t warpSize = 32;

/// A permutation of the numbers below `size`.
struct Scramble {
  Scramble(uint64_t size, uint64_t seed) : size(size) {
    seed = (seed + 1) * 0x9e3779b97f4a7c15;
    start = (seed >> 40) % size;
    for (step = (seed >> 16) % size; std::gcd(step, size) != 1;)
      ++step;
  }
  int64_t operator[](uint64_t i) const { return static_cast<int64_t>((start + i * step) % size); }

  uint64_t size, start, step;
};

enum class Stop { Exit, Barrier, Shuffle };

struct Thread {
  std::unique_ptr<Fiber> fiber;
  Stop stop;
  int64_t site, source, given, received;
};

/// Who has used a byte of shared memory since the last barrier.
struct Use {
  static constexpr int64_t nobody = -1, several = -2;
  int64_t phase = -1, writer = nobody, reader = nobody;
};

/// The bytes of global memory that a launch has loaded non-coherently, and those that it has
/// stored.
struct Page {
  static constexpr uint64_t size = 4096;
  std::array<std::array<uint64_t, 2>, size / 64> masks{};
};

struct Launch {
  const LoweredKernel &kernel;
  const CUdeviceptr *arguments;
  std::vector<Thread> threads;
  std::vector<Range> ranges;
  std::vector<std::byte> shared;
  std::vector<Use> uses;
  std::unordered_map<uint64_t, Page> pages;
  int64_t block = 0, thread = 0, phase = 0;
  uint64_t seed = 0;
  std::optional<Violation> fault;
};
} // namespace

[[gnu::tls_model("initial-exec")]] static thread_local Launch *launch;

/// Lowered code has unwind tables and nothing to clean up, so a hook may throw through it.
[[noreturn]] static void fail(const std::string &message,
                              CUresult result = CUDA_ERROR_LAUNCH_FAILED) {
  throw Violation("block " + std::to_string(launch->block) + ", thread " +
                      std::to_string(launch->thread) + ": " + message,
                  result);
}

static void noteUse(uint64_t address, uint64_t size, Access kind) {
  bool isStore = kind == Access::Store;
  for (uint64_t end = address + size; address < end;) {
    uint64_t first = address % Page::size, count = std::min(end - address, 64 - first % 64);
    std::array<uint64_t, 2> &masks = launch->pages[address / Page::size].masks[first / 64];
    masks[isStore] |= ~uint64_t{0} >> (64 - count) << first % 64;
    if (masks[0] & masks[1])
      fail("the launch writes memory that it also reads through the read-only cache");
    address += count;
  }
}

static void *accessGlobal(uint64_t address, uint64_t size, uint64_t alignment, Access kind) {
  const char *access = kind == Access::Store ? "a store" : "a load";
  if (kind != Access::Load)
    noteUse(address, size, kind);
  if (address & (alignment - 1))
    fail(access + (" that claims an alignment of " + std::to_string(alignment)) + " is off by " +
             std::to_string(address % alignment),
         CUDA_ERROR_MISALIGNED_ADDRESS);
  for (const Range &range : launch->ranges)
    if (uint64_t offset = address - range.start; offset < range.size && size <= range.size - offset)
      return range.host + offset;
  try {
    Locked locked;
    const Range &range = launch->ranges.emplace_back(findRange(getCurrent(), address, size));
    return range.host + (address - range.start);
  } catch (const Violation &violation) {
    fail(access + std::string("'s ") + violation.what(), violation.result);
  }
}

static void *accessShared(int64_t start, int64_t index, int64_t count, int64_t size,
                          int64_t isStore) {
  if (index < 0 || index >= count)
    fail("element " + std::to_string(index) + " is outside a shared array of " +
             std::to_string(count),
         CUDA_ERROR_ILLEGAL_ADDRESS);
  int64_t offset = start + index * size, self = launch->thread;
  Use &use = launch->uses[offset];
  if (use.phase != launch->phase)
    use = {launch->phase};
  auto isOther = [&](int64_t user) { return user != Use::nobody && user != self; };
  if (isOther(use.writer) || (isStore && isOther(use.reader)))
    fail("a race on shared element " + std::to_string(index) + ": another thread " +
         (isOther(use.writer) ? "wrote" : "read") + " it since the last barrier");
  if (isStore)
    use.writer = self;
  else
    use.reader = isOther(use.reader) ? Use::several : self;
  return &launch->shared[offset];
}

static void stopAt(Stop stop, int64_t site) {
  Thread &self = launch->threads[launch->thread];
  self.stop = stop;
  self.site = site;
  self.fiber->yield();
}

static int64_t shuffle(int64_t site, Shuffle mode, int64_t value, int64_t offset, int64_t width) {
  if (width != warpSize || offset < 0 || offset >= warpSize)
    fail("a shuffle needs a width of 32 and an offset below that");
  int64_t lane = launch->thread % warpSize;
  int64_t source = mode == Shuffle::Xor    ? lane ^ offset
                   : mode == Shuffle::Up   ? lane - offset
                   : mode == Shuffle::Down ? lane + offset
                                           : offset;
  bool exists = source >= 0 && source < warpSize;
  Thread &self = launch->threads[launch->thread];
  self.source = exists ? source : lane;
  self.given = value;
  stopAt(Stop::Shuffle, site);
  return self.received | int64_t(exists) << 32;
}

Hooks getHooks() {
  return {[] { return launch->thread; },
          [] { return launch->block; },
          [](int64_t site) { stopAt(Stop::Barrier, site); },
          shuffle,
          accessShared,
          accessGlobal};
}

/// A fiber runs one thread after another, of any launch and on any thread of the host. It keeps no
/// address of `launch` from one to the next.
[[gnu::noinline]] static void runThread() {
  try {
    launch->kernel.runThread(launch->arguments);
  } catch (const Violation &violation) {
    launch->fault = violation;
  }
  stopAt(Stop::Exit, 0);
}

/// Fails unless the threads have all stopped at the same place as the first of them.
static void requireTogether(int64_t first, int64_t count) {
  auto describe = [](const Thread &thread) {
    return thread.stop == Stop::Exit
               ? "has returned"
               : (thread.stop == Stop::Barrier ? "is at barrier " : "is at shuffle ") +
                     std::to_string(thread.site);
  };
  const Thread &leader = launch->threads[first];
  for (launch->thread = first; launch->thread < first + count; ++launch->thread)
    if (const Thread &other = launch->threads[launch->thread]; other.site != leader.site)
      fail("it " + describe(other) + " while thread " + std::to_string(first) + " " +
           describe(leader));
}

/// Runs a warp to its next barrier or its end.
static void runWarp(int64_t first) {
  Thread *warp = &launch->threads[first];
  Scramble lanes(warpSize, launch->seed++);
  do {
    for (int64_t i = 0; i < warpSize; ++i) {
      launch->thread = first + (lanes.start + i * lanes.step) % warpSize;
      launch->threads[launch->thread].fiber->resume();
      if (launch->fault)
        throw Violation(*launch->fault);
    }
    requireTogether(first, warpSize);
    if (warp->stop == Stop::Shuffle)
      for (int64_t lane = 0; lane < warpSize; ++lane)
        warp[lane].received = warp[warp[lane].source].given;
  } while (warp->stop == Stop::Shuffle);
}

static void runBlock() {
  int64_t size = launch->kernel.blockSize;
  fillWithGarbage(launch->shared.data(), launch->shared.size());
  do {
    ++launch->phase;
    if (launch->kernel.numMeetings == 0) {
      Scramble threads(size, launch->seed++);
      for (int64_t i = 0; i < size; ++i) {
        launch->thread = threads[i];
        launch->kernel.runThread(launch->arguments);
      }
      return;
    }
    Scramble warps(size / warpSize, launch->seed++);
    for (int64_t i = 0; i < size / warpSize; ++i)
      runWarp(warps[i] * warpSize);
    requireTogether(0, size);
  } while (launch->threads[0].stop == Stop::Barrier);
}

void runGrid(const LoweredKernel &kernel, const CUdeviceptr *arguments, unsigned blocks) {
  // Fibers that have finished. Those of a launch that fails stop half way, and are not kept.
  static auto &spare = *new std::vector<std::vector<Thread>>();
  Launch current{kernel, arguments};
  current.shared.resize(kernel.sharedBytes);
  current.uses.resize(kernel.sharedBytes);
  {
    Locked locked;
    current.seed = getState().settings.seed << 32;
    if (!spare.empty()) {
      current.threads = std::move(spare.back());
      spare.pop_back();
    }
  }
  auto body = [] {
    while (true)
      runThread();
  };
  while (kernel.numMeetings > 0 && std::ssize(current.threads) < kernel.blockSize)
    current.threads.push_back({std::make_unique<Fiber>(body, current.threads.size())});

  launch = &current;
  Scramble order(blocks, current.seed++);
  for (unsigned i = 0; i < blocks; ++i) {
    current.block = order[i];
    runBlock();
  }
  Locked locked;
  spare.push_back(std::move(current.threads));
}

} // namespace autopar::doubles
