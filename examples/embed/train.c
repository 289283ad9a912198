/* Trains examples/mlp.mlir through the C API: embed-c EXECUTABLE WEIGHTS */

#include <autopar-c/Runtime.h>
#include <stdio.h>
#include <stdlib.h>

enum { Rows = 32, Features = 16, Classes = 4, Steps = 20 };

static void check(AutoparStatus status) {
  if (status == AUTOPAR_OK)
    return;
  fprintf(stderr, "error: %s\n", autoparLastError());
  exit(1);
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s EXECUTABLE WEIGHTS\n", argv[0]);
    return 1;
  }
  AutoparExecutable *executable = NULL;
  AutoparTrainer *trainer = NULL;
  AutoparOutputs *outputs = NULL;
  check(autoparExecutableRead(argv[1], &executable));
  check(autoparTrainerCreateFromFile(executable, NULL, argv[2], &trainer));
  check(autoparOutputsCreate(&outputs));

  /* Each sample has one feature, which gives its class away. */
  float features[Rows][Features] = {0};
  int64_t labels[Rows], shape[] = {Rows, Features};
  for (int row = 0; row < Rows; ++row) {
    features[row][row % Features] = 1;
    labels[row] = row % Classes;
  }
  AutoparNamedTensor batch[] = {{"features", {features, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape}},
                                {"labels", {labels, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, shape}}};

  for (int step = 1; step <= Steps; ++step) {
    check(autoparTrainerStep(trainer, batch, 2, NULL, outputs));
    const AutoparNamedTensor *loss = autoparOutputsTensors(outputs, NULL);
    printf("step %d  %s %.4f\n", step, loss->name, *(const float *)loss->tensor.data);
  }

  autoparOutputsDestroy(outputs);
  autoparTrainerDestroy(trainer);
  autoparExecutableDestroy(executable);
  return 0;
}
