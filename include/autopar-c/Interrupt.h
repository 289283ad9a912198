#ifndef AUTOPAR_C_INTERRUPT_H
#define AUTOPAR_C_INTERRUPT_H

/* Ends long calls early, as on Ctrl-C. It is in libautopar_runtime. */

#include "autopar-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct AutoparInterrupt AutoparInterrupt;

AutoparStatus autoparInterruptCreate(AutoparInterrupt **interrupt);
/* No thread may still obey it. */
void autoparInterruptDestroy(AutoparInterrupt *interrupt);
/* From now on this thread's calls obey `interrupt`, or none if it is NULL. */
void autoparInterruptObey(AutoparInterrupt *interrupt);

/* Makes the present and later calls that obey it fail soon, with AUTOPAR_INTERRUPTED or, in the
 * compiler, the error "interrupted". Those are the compiler's calls, and the steps and evaluations
 * of CPU ranks on threads, which leave the state as it was. A step that has begun to update the
 * state runs to its end and succeeds; during that time this returns 0, and otherwise 1. Any thread
 * may call it, and so may a signal handler. */
int autoparInterruptRequest(AutoparInterrupt *interrupt);

/* Stops the job with `reason`, in all processes. A step or a wait for peers that is running fails
 * soon, and the trainer can then only be destroyed. It does not take turns with other calls. */
AutoparStatus autoparTrainerAbort(AutoparTrainer *trainer, const char *reason);

#ifdef __cplusplus
}
#endif

#endif /* AUTOPAR_C_INTERRUPT_H */
