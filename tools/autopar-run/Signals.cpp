#include "Signals.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <unistd.h>

namespace autopar::run {

/// `timeout` and some launchers signal both the process and its group, which is one request.
constexpr int64_t echoMilliseconds = 100;

static std::atomic<int> noted = 0;
static std::atomic<int64_t> notedAt = -1;

static void onSignal(int signal) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  int64_t now = int64_t{time.tv_sec} * 1000 + time.tv_nsec / 1'000'000;
  if (int64_t first = -1; notedAt.compare_exchange_strong(first, now))
    noted = signal;
  else if (now - first > echoMilliseconds)
    _exit(getExitStatus(signal));
}

void catchStopSignals() {
  struct sigaction action{};
  action.sa_handler = onSignal;
  action.sa_flags = SA_RESTART;
  for (int signal : {SIGTERM, SIGINT, SIGUSR1}) {
    // A shell has its background jobs ignore Ctrl-C.
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN)
      sigaction(signal, &action, nullptr);
  }
  // Ctrl-C also ends the reader in `autopar-run ... | tee log`, before the checkpoint is written.
  std::signal(SIGPIPE, SIG_IGN);
}

int getStopSignal() { return noted; }

} // namespace autopar::run
