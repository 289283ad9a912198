#ifndef AUTOPAR_C_COMPILER_H
#define AUTOPAR_C_COMPILER_H

/* The compiler's C API, in libautopar_compiler. */

#include "autopar-c/Runtime.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a call into the compiler produced. */
typedef struct AutoparCompilation AutoparCompilation;

/* Parses and verifies a serial program, given as MLIR text or bytecode. The output is its text.
 * `origin` names the program in errors. */
AutoparCompilation *autoparParseProgram(const char *program, size_t size, const char *origin);

/* Reads an ONNX file. `options` is a JSON object with any of "dims" (sizes by name), "trainable"
 * (patterns), "loss" and "loss_output". The output is the program's text, and the report an object
 * with "warnings". Unless `weightsPath` is NULL, the weights are written there as safetensors. */
AutoparCompilation *autoparImportOnnx(const char *path, const char *options,
                                      const char *weightsPath);
/* The same for a program that PaddlePaddle saved, or its prefix. "training" (true or false) takes
 * the place of "trainable". If no file has the weights, the report's "no_weights" says so. */
AutoparCompilation *autoparImportPaddle(const char *path, const char *options,
                                        const char *weightsPath);
/* Writes that program with other weights, as the files of the prefix `target`, or only the weights
 * as a state dictionary if `target` ends in ".pdparams". */
AutoparCompilation *autoparExportPaddle(const char *path, const AutoparNamedTensor *weights,
                                        size_t numWeights, const char *target);

/* Turns a serial program into one for inference, as --ap-prune does. The output is its text. */
AutoparCompilation *autoparPruneProgram(const char *program, size_t size, const char *origin,
                                        const char *const *outputs, size_t numOutputs,
                                        const char *const *inputs, size_t numInputs);

/* Reads a strategy's file, in any encoding that the docs list. The output is its text in UTF-8,
 * which the calls below take. A file of Paddle's Fleet is translated into JSON, and the report is
 * {"warnings": [...]}. */
AutoparCompilation *autoparReadStrategy(const char *path);
/* The same for a file that is known to be Fleet's. `numRanks` is the job's size, or 0 for the
 * launcher's. */
AutoparCompilation *autoparReadFleetStrategy(const char *path, int64_t numRanks);
/* Outputs a strategy's text as JSON, with no defaults filled in. */
AutoparCompilation *autoparStrategyToJson(const char *strategy, const char *origin);

/* Compiles a serial program. The output is the executable's file. `strategy` is JSON or
 * Protocol Buffers text. */
AutoparCompilation *autoparCompile(const char *program, size_t size, const char *origin,
                                   const char *strategy, const char *strategyOrigin);

/* These three take the same, and their output is JSON. None generates kernels for use. */

/* The complete strategy that the planner makes of `strategy`, in which `auto` is implied. */
AutoparCompilation *autoparPlan(const char *program, size_t size, const char *origin,
                                const char *strategy, const char *strategyOrigin);
/* An object with the strings "json", "text" and "html", as `autopar explain` writes them. */
AutoparCompilation *autoparExplain(const char *program, size_t size, const char *origin,
                                   const char *strategy, const char *strategyOrigin);
/* What `autopar verify --json` prints. The weights come from `weightsPath` or from `weights`. If
 * both are NULL they are random, and so is a `batch` that is NULL. */
AutoparCompilation *autoparVerify(const char *program, size_t size, const char *origin,
                                  const char *strategy, const char *strategyOrigin,
                                  const char *weightsPath, const AutoparNamedTensor *weights,
                                  size_t numWeights, const AutoparNamedTensor *batch,
                                  size_t numInputs);

/* The strings below live until the compilation is destroyed. */

/* Why the call failed, or NULL if it succeeded. */
const char *autoparCompilationError(const AutoparCompilation *compilation);
const char *autoparCompilationOutput(const AutoparCompilation *compilation, size_t *size);
/* The report of autoparCompile, in JSON. */
const char *autoparCompilationReport(const AutoparCompilation *compilation);
/* The weights of an import: dense and read only. */
const AutoparNamedTensor *autoparCompilationWeights(const AutoparCompilation *compilation,
                                                    size_t *count);
void autoparCompilationDestroy(AutoparCompilation *compilation);

#ifdef __cplusplus
}
#endif

#endif /* AUTOPAR_C_COMPILER_H */
