#ifndef AUTOPAR_TOOLS_RUN_SIGNALS_H
#define AUTOPAR_TOOLS_RUN_SIGNALS_H

namespace autopar::run {

/// From now on the first SIGTERM, SIGINT or SIGUSR1 is only noted, and a second one ends the
/// process at once. Writing to a closed pipe fails instead of ending it.
void catchStopSignals();

/// The number of the signal that was noted, or 0.
int getStopSignal();

/// What a shell reports for a process that a signal ended.
constexpr int getExitStatus(int signal) { return 128 + signal; }

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_SIGNALS_H
