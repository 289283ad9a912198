/* Kernels for hand-built executables. TestSupport.h lists them in order. */

#include <math.h>
#include <stdint.h>

/* (f64 value): value = cbrt(value) + VARIANT, through the maths library. */
void identify(void *const *arguments, int64_t begin, int64_t end) {
  double *value = arguments[0];
  *value = cbrt(*value) + VARIANT;
}

/* (i32 values[tasks]) */
void increment(void *const *arguments, int64_t begin, int64_t end) {
  int32_t *values = arguments[0];
  for (int64_t i = begin; i < end; ++i)
    ++values[i];
}

/* (i64 keys, u8 table[tasks, keys]), followed by an attention's mask. */
void copyMask(void *const *arguments, int64_t begin, int64_t end) {
  int64_t keys = *(const int64_t *)arguments[0];
  for (int64_t i = begin * keys; i < end * keys; ++i)
    *(uint8_t *)((uintptr_t)arguments[2] + i) = ((const uint8_t *)arguments[1])[i];
}

/* (i64 count, i64 ids[count], i64 worst) */
void findWorst(void *const *arguments, int64_t begin, int64_t end) {
  const int64_t *ids = arguments[1];
  uint64_t worst = 0;
  for (int64_t i = 0; i < *(const int64_t *)arguments[0]; ++i)
    worst = (uint64_t)ids[i] > worst ? (uint64_t)ids[i] : worst;
  *(uint64_t *)arguments[2] = worst;
}

/* (i64 count, i64 ids[count], f32 weight[], f32 sums[]): adds the weights that the ids pick to
 * sums[0], and their gradient to the rest. */
void pick(void *const *arguments, int64_t begin, int64_t end) {
  const int64_t *ids = arguments[1];
  const float *weight = arguments[2];
  float *sums = arguments[3];
  for (int64_t i = 0; i < *(const int64_t *)arguments[0]; ++i) {
    sums[0] += weight[ids[i]];
    sums[1 + ids[i]] += 1;
  }
}

/* (f64 lr, f32 sums[1 + tasks], f32 weight[tasks]) */
void descend(void *const *arguments, int64_t begin, int64_t end) {
  const double *lr = arguments[0];
  const float *sums = arguments[1];
  float *weight = arguments[2];
  for (int64_t i = begin; i < end; ++i)
    weight[i] -= (float)*lr * sums[1 + i];
}

/* (a pointer to a function) */
void call(void *const *arguments, int64_t begin, int64_t end) {
  void (*const *function)(void) = arguments[0];
  (*function)();
}
