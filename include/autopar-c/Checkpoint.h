#ifndef AUTOPAR_C_CHECKPOINT_H
#define AUTOPAR_C_CHECKPOINT_H

/* Checkpoints and exported weights, in libautopar_runtime; see docs/checkpoints.md. All processes
 * of a job make these calls, with a folder that they share. */

#include "autopar-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Writes all state as the folder's next checkpoint. `status` is JSON text or NULL. `keepLast`
 * of this job's checkpoints stay, or all if it is 0. `number`, unless NULL, receives the new one's.
 * State that training has made NaN or infinite is refused. */
AutoparStatus autoparTrainerSave(AutoparTrainer *trainer, const char *folder, const char *status,
                                 int keepLast, int64_t *number);

typedef struct AutoparSave AutoparSave;

/* Like autoparTrainerSave, but returns once the state is copied to host memory, and writes it while
 * training goes on. `save`, unless NULL, receives an object to destroy.
 *
 * The trainer's next save, its next load and autoparTrainerWaitForSave wait for it. If it has
 * failed, the first of them fails with its error and does nothing else, unless autoparSaveWait has
 * returned that in every process. autoparTrainerDestroy and the process's exit wait too. A failure
 * that no call has returned is printed to the standard error, once the trainer and `save` are
 * destroyed, or at the exit. */
AutoparStatus autoparTrainerSaveInBackground(AutoparTrainer *trainer, const char *folder,
                                             const char *status, int keepLast, AutoparSave **save);
/* Returns once the background save is durable. `number`, unless NULL, receives its number, or -1 if
 * none is left to wait for. */
AutoparStatus autoparTrainerWaitForSave(AutoparTrainer *trainer, int64_t *number);

/* Any thread may make the next four calls, also after the trainer is destroyed, and the other
 * processes need not make them. */

/* The checkpoint's number; -1 for NULL. */
int64_t autoparSaveNumber(const AutoparSave *save);
/* Whether this process's part has ended, well or not. Process 0's ends with the whole save. 1 for
 * NULL. */
int autoparSaveIsDone(const AutoparSave *save);
/* Returns once the checkpoint is in its folder, or with the save's error. */
AutoparStatus autoparSaveWait(AutoparSave *save);
/* The save goes on. */
void autoparSaveDestroy(AutoparSave *save);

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
 * its model.safetensors. Weights that training has made NaN or infinite are refused. */
AutoparStatus autoparTrainerSaveWeights(AutoparTrainer *trainer, const char *path);

/* For a trainer made from a file: a sentence that names the file's tensors that the program does
 * not use. Otherwise "". It lives as long as `trainer`. */
const char *autoparTrainerWeightsWarning(const AutoparTrainer *trainer);

/* Writes any file as weights are written: it is replaced at once and keeps its permissions, and
 * what killed writers left in its folder is removed. */
AutoparStatus autoparWriteFile(const char *path, const void *bytes, size_t size);

/* The rest is for checkpoints that the caller keeps elsewhere, such as in an object store. Each
 * process has a folder of its own. A list of texts lives until this thread gets the next one. */

/* Writes the files of this process's ranks into the empty folder `stage`, and in process 0 the
 * manifest too. The files of all processes together are a checkpoint. */
AutoparStatus autoparTrainerStage(AutoparTrainer *trainer, const char *stage, const char *status);
/* The files that this process needs in the numbered folder `checkpoint`, which holds the manifest,
 * to load it. None if the manifest is damaged, which the load then says. Processes do not wait for
 * each other here. */
AutoparStatus autoparTrainerNeededFiles(AutoparTrainer *trainer, const char *checkpoint,
                                        const char *const **names, size_t *count);
/* Gives every process the `text` of each, in their order, such as why its upload has failed. All
 * pass the same `purpose`, which names the wait in errors. */
AutoparStatus autoparTrainerGather(AutoparTrainer *trainer, const char *purpose, const char *text,
                                   const char *const **texts, size_t *count);

#ifdef __cplusplus
}
#endif

#endif /* AUTOPAR_C_CHECKPOINT_H */
