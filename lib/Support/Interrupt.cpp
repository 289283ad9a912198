#include "autopar/Support/Interrupt.h"

namespace autopar {

static thread_local Interrupt *current = nullptr;

Interrupt *Interrupt::getCurrent() { return current; }

void Interrupt::setCurrent(Interrupt *interrupt) { current = interrupt; }

void checkInterrupt(const Interrupt *interrupt) {
  if (interrupt != nullptr && interrupt->isDue())
    throw Interrupted();
}

} // namespace autopar
