#include "autopar-c/Interrupt.h"
#include "Support.h"
#include "autopar/Support/Interrupt.h"

using namespace autopar;
using namespace autopar::capi;

struct AutoparInterrupt : Interrupt {};

AutoparStatus autoparInterruptCreate(AutoparInterrupt **interrupt) {
  return createObject(interrupt, "the interrupt", [&] { return new AutoparInterrupt(); });
}

void autoparInterruptDestroy(AutoparInterrupt *interrupt) { delete interrupt; }

void autoparInterruptObey(AutoparInterrupt *interrupt) { Interrupt::setCurrent(interrupt); }

int autoparInterruptRequest(AutoparInterrupt *interrupt) {
  return interrupt != nullptr && interrupt->request() ? 1 : 0;
}

AutoparStatus autoparTrainerAbort(AutoparTrainer *trainer, const char *reason) {
  return guard(
      [&] { require(trainer, "the trainer")->trainer->abort(require(reason, "the reason")); });
}
