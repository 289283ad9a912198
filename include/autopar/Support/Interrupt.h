#ifndef AUTOPAR_SUPPORT_INTERRUPT_H
#define AUTOPAR_SUPPORT_INTERRUPT_H

#include <atomic>
#include <exception>

namespace autopar {

/// The exception that ends interrupted work. It is not an Error, so that nothing takes it for a
/// refusal.
class Interrupted : public std::exception {
public:
  const char *what() const noexcept override { return "interrupted"; }
};

/// Lets one thread end the work of another, except while that work must not be left half done.
/// Any thread may call any member, and so may a signal handler.
class Interrupt {
public:
  /// Returns false if the work is holding it off. The request stands from then on.
  bool request() { return (state.fetch_or(requested) & held) == 0; }
  /// Whether the work should end now.
  bool isDue() const { return state == requested; }

  /// Holds off requests until `release`. Returns false, and does not, if one is due.
  bool hold() {
    unsigned found = 0;
    return state.compare_exchange_strong(found, held) || (found & held) != 0;
  }
  void release() { state &= ~held; }

  /// The Interrupt that this thread's calls obey, or null.
  static Interrupt *getCurrent();
  static void setCurrent(Interrupt *interrupt);

private:
  static constexpr unsigned requested = 1, held = 2;
  std::atomic<unsigned> state = 0;
};

/// Throws Interrupted if `interrupt` is due.
void checkInterrupt(const Interrupt *interrupt = Interrupt::getCurrent());

} // namespace autopar

#endif // AUTOPAR_SUPPORT_INTERRUPT_H
