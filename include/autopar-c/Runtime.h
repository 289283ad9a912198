#ifndef AUTOPAR_C_RUNTIME_H
#define AUTOPAR_C_RUNTIME_H

/* The runtime's C API, in libautopar_runtime. No exception crosses it.
 *
 * Tensors are DLPack's, with any strides. They are on the CPU, but the inputs and weights of a GPU
 * executable may be on the rank's GPU. The runtime keeps no pointer to a caller's
 * tensor or string after a call returns. Booleans have DLPack's type code 6 and 8 bits. */

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum AutoparStatus {
  AUTOPAR_OK = 0,
  /* A refusal, such as a bad file, weight or batch. */
  AUTOPAR_ERROR = 1,
  AUTOPAR_OUT_OF_MEMORY = 2,
  AUTOPAR_INTERNAL_ERROR = 3,
  /* See autopar-c/Interrupt.h. */
  AUTOPAR_INTERRUPTED = 4
} AutoparStatus;

/* The message of this thread's last call that did not return AUTOPAR_OK. It lives until the next
 * such call. */
const char *autoparLastError(void);

typedef struct AutoparNamedTensor {
  const char *name;
  DLTensor tensor;
} AutoparNamedTensor;

/* A compiled program. It holds native code: trust it as you would trust a program. */
typedef struct AutoparExecutable AutoparExecutable;

typedef enum AutoparRole {
  /* Inputs: a part of the batch. */
  AUTOPAR_ROLE_BATCH = 1,
  /* Inputs: a scalar with a default, such as the learning rate. */
  AUTOPAR_ROLE_ARGUMENT = 2,
  /* State that the weights supply and that belongs in a state dictionary. */
  AUTOPAR_ROLE_PARAMETER = 3,
  AUTOPAR_ROLE_BUFFER = 4,
  /* State that the weights supply and that a state dictionary leaves out. */
  AUTOPAR_ROLE_CONSTANT = 5,
  /* State that starts as zero. */
  AUTOPAR_ROLE_OPTIMIZER = 6,
  AUTOPAR_ROLE_COUNTER = 7
} AutoparRole;

typedef struct AutoparTensorInfo {
  /* A tied parameter has several. */
  const char *const *names;
  size_t numNames;
  AutoparRole role;
  DLDataType dtype;
  /* The global shape. */
  const int64_t *shape;
  size_t rank;
} AutoparTensorInfo;

/* `origin` names the bytes in errors. */
AutoparStatus autoparExecutableParse(const void *bytes, size_t size, const char *origin,
                                     AutoparExecutable **executable);
AutoparStatus autoparExecutableRead(const char *path, AutoparExecutable **executable);
/* Trainers made from the executable stay valid. Like every Destroy function, it accepts NULL. */
void autoparExecutableDestroy(AutoparExecutable *executable);

int autoparExecutableNumRanks(const AutoparExecutable *executable);
/* What these three return lives as long as the executable. The report is JSON. */
const char *autoparExecutableReport(const AutoparExecutable *executable);
const AutoparTensorInfo *autoparExecutableState(const AutoparExecutable *executable, size_t *count);
const AutoparTensorInfo *autoparExecutableInputs(const AutoparExecutable *executable,
                                                 size_t *count);

/* Whether a step or an evaluation can return an output of this name. */
int autoparExecutableHasOutput(const AutoparExecutable *executable, const char *name);

/* The indices [begin, end). */
typedef struct AutoparInterval {
  int64_t begin, end;
} AutoparInterval;

/* The indices along one dimension of an input that a rank needs, as ascending intervals. Its shard
 * is the dense array of the elements that all dimensions' intervals select. Sets `count` to their
 * number; with a NULL `intervals`, does only that. */
AutoparStatus autoparExecutableInputShard(const AutoparExecutable *executable, size_t input,
                                          int rank, size_t dimension, AutoparInterval *intervals,
                                          size_t capacity, size_t *count);

/* Receives the named outputs of a step. Using one again for the next step saves allocations. */
typedef struct AutoparOutputs AutoparOutputs;

AutoparStatus autoparOutputsCreate(AutoparOutputs **outputs);
void autoparOutputsDestroy(AutoparOutputs *outputs);
/* Dense tensors (their strides are NULL) that live until `outputs` is next used or destroyed. */
const AutoparNamedTensor *autoparOutputsTensors(const AutoparOutputs *outputs, size_t *count);

/* Sets `count` to the number of processes that mpirun, srun or torchrun has started, or else 1. */
AutoparStatus autoparLauncherProcesses(int *count);

/* How to make a trainer. A trainer keeps a copy of them. NULL means the defaults. */
typedef struct AutoparOptions AutoparOptions;

AutoparStatus autoparOptionsCreate(AutoparOptions **options);
void autoparOptionsDestroy(AutoparOptions *options);
/* For a CPU executable "threads", "mpi" or "gloo"; for a GPU executable "nccl". By default the
 * processes that mpirun, srun or torchrun has started join, and one process runs all ranks. */
AutoparStatus autoparOptionsSetTransport(AutoparOptions *options, const char *name);
/* How long a rank waits for a peer before it stops the job: positive, and possibly infinite.
 * Default: AUTOPAR_TIMEOUT, or else 30 minutes. */
AutoparStatus autoparOptionsSetTimeout(AutoparOptions *options, double seconds);
/* Chooses "mpi" on a duplicate of the communicator for which MPI_Comm_c2f gives `handle`. */
AutoparStatus autoparOptionsSetMpiCommunicator(AutoparOptions *options, int64_t handle);
/* For a GPU executable: an idle ncclComm_t of all ranks, in the place of MPI. Making a trainer
 * splits it, and then leaves it alone. Without a wire or an MPI communicator beside it, the other
 * ranks learn of a failure only by their time-out. */
AutoparStatus autoparOptionsSetNcclCommunicator(AutoparOptions *options, void *communicator);

enum { AUTOPAR_WIRE_LANES = 3 };

/* Carries bytes between ranks that each have a process. The messages from one rank to another in
 * one lane match the receives in order, and have exactly their size. One lane must not hold up
 * another. A send may stay incomplete until it is received.
 *
 * No function may block. They are called from several threads, one at a time. The first three
 * return NULL, or a message that stops the job. */
typedef struct AutoparWire {
  void *context;
  int rank, numRanks;
  /* These two set `ticket` to any number that names the operation until `test` finds it done. */
  const char *(*send)(void *context, int peer, int lane, const void *bytes, size_t size,
                      uint64_t *ticket);
  const char *(*receive)(void *context, int peer, int lane, void *bytes, size_t size,
                         uint64_t *ticket);
  /* Sets `isDone` to 0 or 1. It is called often enough to drive the wire's progress. */
  const char *(*test)(void *context, uint64_t ticket, int *isDone);
  /* Says that the job has failed, so that nothing may wait for a peer from now on. May be NULL. */
  void (*abort)(void *context);
  /* The last call. Gives up the incomplete operations, which exist even after a job that went well.
   * Returns 0 if their buffers may still be touched, and these are then never freed. */
  int (*close)(void *context);
} AutoparWire;

/* Chooses a transport of the caller's own, in the place of the named one. `wire` is copied, and
 * serves one trainer. */
AutoparStatus autoparOptionsSetWire(AutoparOptions *options, const AutoparWire *wire);
/* The ranks' arenas come from `allocate`, which returns memory that starts at a multiple of 64, or
 * NULL. It is called only while a trainer is made or gets an executable, and `release` then
 * or when it is destroyed.
 * For a GPU executable the memory is the GPU's and starts at a multiple of 256, and both
 * are called with that GPU's primary context current. */
AutoparStatus autoparOptionsSetAllocator(AutoparOptions *options,
                                         void *(*allocate)(void *context, size_t bytes),
                                         void (*release)(void *context, void *memory),
                                         void *context);
/* The ordinal of the GPU on which this process runs a GPU executable. One rank alone defaults to
 * the stream's GPU, or else that of the thread's current context, or else 0. */
AutoparStatus autoparOptionsSetGpu(AutoparOptions *options, int ordinal);
/* The CUstream or cudaStream_t on which the caller writes its GPU tensors and uses the allocator's
 * memory. The trainer's work on them waits for what that stream holds when it is called. It must
 * outlive the trainer. Default: the legacy default stream. */
AutoparStatus autoparOptionsSetStream(AutoparOptions *options, void *stream);

/* The state and the threads of this process's ranks. Calls from several threads take turns. All
 * processes of a job make the same calls, and a refusal in one is a refusal in all. */
typedef struct AutoparTrainer AutoparTrainer;

/* Every parameter, buffer and constant must be among the weights under one of its names. */
AutoparStatus autoparTrainerCreate(const AutoparExecutable *executable,
                                   const AutoparOptions *options, const AutoparNamedTensor *weights,
                                   size_t numWeights, AutoparTrainer **trainer);
/* The same, with the weights in a safetensors file or a Hugging Face folder. */
AutoparStatus autoparTrainerCreateFromFile(const AutoparExecutable *executable,
                                           const AutoparOptions *options, const char *weightsPath,
                                           AutoparTrainer **trainer);
/* The same two, with an executable for each batch shape. They share one state, which they must lay
 * out alike, and a step or an evaluation runs the one whose inputs have the batch's shapes. */
AutoparStatus autoparTrainerCreateForShapes(const AutoparExecutable *const *executables,
                                            size_t numExecutables, const AutoparOptions *options,
                                            const AutoparNamedTensor *weights, size_t numWeights,
                                            AutoparTrainer **trainer);
AutoparStatus autoparTrainerCreateForShapesFromFile(const AutoparExecutable *const *executables,
                                                    size_t numExecutables,
                                                    const AutoparOptions *options,
                                                    const char *weightsPath,
                                                    AutoparTrainer **trainer);
/* A trainer whose state is zero, for autoparTrainerSetState or a checkpoint to fill. */
AutoparStatus autoparTrainerCreateEmpty(const AutoparExecutable *const *executables,
                                        size_t numExecutables, const AutoparOptions *options,
                                        AutoparTrainer **trainer);
/* Adds an executable, and sets `index` to its place after the earlier ones. It shares their state,
 * or it only reads a part of that: it does not train, or has the optimizer type "gradients". */
AutoparStatus autoparTrainerAddExecutable(AutoparTrainer *trainer,
                                          const AutoparExecutable *executable, int *index);
/* Sets `holds` to whether this process has any part of a state tensor. */
AutoparStatus autoparTrainerHoldsState(AutoparTrainer *trainer, const char *name, int *holds);
/* Keeps this process's shards of one full tensor. Neither of these two waits for other processes.
 * When all tensors are set, every process calls autoparTrainerAcceptState, which compares them. */
AutoparStatus autoparTrainerSetState(AutoparTrainer *trainer, const char *name,
                                     const DLTensor *tensor);
AutoparStatus autoparTrainerAcceptState(AutoparTrainer *trainer);
/* The ranks that run in this process, ascending. They live as long as the trainer. */
const int *autoparTrainerRanks(const AutoparTrainer *trainer, size_t *count);
/* No other call on the trainer may be running. */
void autoparTrainerDestroy(AutoparTrainer *trainer);

/* Trains on one global batch. A NULL `learningRate` means the strategy's. A refused batch leaves
 * the state as it was. The processes of a job compare checksums, and refuse batches that differ. */
AutoparStatus autoparTrainerStep(AutoparTrainer *trainer, const AutoparNamedTensor *batch,
                                 size_t numInputs, const double *learningRate,
                                 AutoparOutputs *outputs);
/* Runs forward only, and leaves the state as it is. */
AutoparStatus autoparTrainerEvaluate(AutoparTrainer *trainer, const AutoparNamedTensor *batch,
                                     size_t numInputs, AutoparOutputs *outputs);
/* The same two, without the global batch: `shards` holds, for each of this process's ranks in turn,
 * its shard of every input. Ranks that hold the same shard must be given the same values. */
AutoparStatus autoparTrainerStepOnShards(AutoparTrainer *trainer, const AutoparNamedTensor *shards,
                                         size_t numShards, const double *learningRate,
                                         AutoparOutputs *outputs);
AutoparStatus autoparTrainerEvaluateOnShards(AutoparTrainer *trainer,
                                             const AutoparNamedTensor *shards, size_t numShards,
                                             AutoparOutputs *outputs);

typedef struct AutoparArgument {
  const char *name;
  double value;
} AutoparArgument;

typedef struct AutoparCall {
  /* Whether it is a step, and whether the tensors are shards. */
  int trains, isSharded;
  /* The index of the executable, or -1 for the first that takes the tensors' shapes. */
  int executable;
  const AutoparNamedTensor *tensors;
  size_t numTensors;
  /* For inputs of the role AUTOPAR_ROLE_ARGUMENT, in the place of their defaults. */
  const AutoparArgument *arguments;
  size_t numArguments;
  /* May be NULL. */
  const double *learningRate;
} AutoparCall;

/* The general form of those four. */
AutoparStatus autoparTrainerRun(AutoparTrainer *trainer, const AutoparCall *call,
                                AutoparOutputs *outputs);

/* Holds a prefetched batch: checked, converted, divided among this process's ranks, and copied to
 * their devices. With two buffers, a thread fills one while another runs a step on the other. */
typedef struct AutoparBatchBuffer AutoparBatchBuffer;

/* It has room for a batch of any executable that the trainer has now. On a GPU it takes that much
 * pinned memory and as much of the GPU's, beside the report's peak and not from the allocator. */
AutoparStatus autoparBatchBufferCreate(AutoparTrainer *trainer, AutoparBatchBuffer **buffer);
/* No call may be using the buffer. It may outlive its trainer. */
void autoparBatchBufferDestroy(AutoparBatchBuffer *buffer);
/* Takes a batch in the CPU's memory, which the caller may then overwrite. `isSharded` and
 * `executable` are as in AutoparCall. It waits neither for a step on another buffer nor for other
 * processes. So a refusal, which empties the buffer, is this process's alone: pass that batch to
 * autoparTrainerRun when its turn comes, and all refuse it. */
AutoparStatus autoparBatchBufferFill(AutoparBatchBuffer *buffer, const AutoparNamedTensor *tensors,
                                     size_t numTensors, int isSharded, int executable);
/* autoparTrainerRun on the batch in `buffer`, which keeps it. The call has no tensors, and its
 * `isSharded` is 0. Other processes may pass their batch to autoparTrainerRun instead. */
AutoparStatus autoparTrainerRunBuffer(AutoparTrainer *trainer, const AutoparCall *call,
                                      AutoparBatchBuffer *buffer, AutoparOutputs *outputs);

/* Stands in for a step or an evaluation in a process that has no batch. It fails with `reason`, and
 * so does that call in the other processes. */
AutoparStatus autoparTrainerRefuseBatch(AutoparTrainer *trainer, const char *reason);
/* Copies a whole state tensor into `target`, which is dense and has its dtype and global shape. */
AutoparStatus autoparTrainerCopyState(AutoparTrainer *trainer, const char *name,
                                      const DLTensor *target);

typedef struct AutoparRankTiming {
  /* Copying its inputs and running its instructions. */
  double seconds;
  /* The part of that in which it waited for other ranks with nothing to do. */
  double blockedSeconds;
} AutoparRankTiming;

/* Where the time of the last successful step went; an error if there is none. `ranks` has
 * `capacity` elements, which must be at least the number of this process's ranks. */
AutoparStatus autoparTrainerTimings(AutoparTrainer *trainer, double *wallSeconds,
                                    AutoparRankTiming *ranks, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif /* AUTOPAR_C_RUNTIME_H */
