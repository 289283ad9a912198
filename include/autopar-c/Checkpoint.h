#ifndef AUTOPAR_C_CHECKPOINT_H
#define AUTOPAR_C_CHECKPOINT_H

/* Checkpoints and exported weights, in libautopar_runtime; see docs/checkpoints.md. All processes
 * of a job make these calls, with a folder that they share. */

#include "autopar-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Writes all state as the folder's next checkpoint. `status` is JSON text or NULL. `keepLast`
 * checkpoints stay, or all if it is 0. `number`, unless NULL, receives the new one's. */
AutoparStatus autoparTrainerSave(AutoparTrainer *trainer, const char *folder, const char *status,
                                 int keepLast, int64_t *number);

enum {
  /* A folder that is absent or has no checkpoint is no error. */
  AUTOPAR_LOAD_IGNORE_EMPTY = 1,
  /* State that only the checkpoint or only the program has is no error. */
  AUTOPAR_LOAD_PARTIAL = 2
};

typedef struct AutoparCheckpoint AutoparCheckpoint;

/* Resumes from checkpoint `*number`, or from the newest if `number` is NULL. `flags` are those
 * above. `loaded`, unless NULL, receives a description to destroy, or NULL if nothing was loaded.
 * A failure leaves the state as it was. */
AutoparStatus autoparTrainerLoad(AutoparTrainer *trainer, const char *folder, const int64_t *number,
                                 int flags, AutoparCheckpoint **loaded);
/* -1 for NULL. */
int64_t autoparCheckpointNumber(const AutoparCheckpoint *checkpoint);
/* The text that was saved, or "". It lives as long as `checkpoint`. */
const char *autoparCheckpointStatus(const AutoparCheckpoint *checkpoint);
void autoparCheckpointDestroy(AutoparCheckpoint *checkpoint);

/* Writes the whole parameters and buffers as one safetensors file. If `path` is a folder, that is
 * its model.safetensors. */
AutoparStatus autoparTrainerSaveWeights(AutoparTrainer *trainer, const char *path);

#ifdef __cplusplus
}
#endif

#endif /* AUTOPAR_C_CHECKPOINT_H */
