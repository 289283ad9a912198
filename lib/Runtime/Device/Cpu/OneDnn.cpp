#include "OneDnn.h"

#include "autopar/Support/Error.h"

#include <algorithm>
#include <dlfcn.h>
#include <string>

namespace autopar::onednn {
namespace {

void *getHandle() {
  static void *const handle = [] {
    std::string name = "libdnnl.so." + std::to_string(DNNL_VERSION_MAJOR);
    void *opened = dlopen((AUTOPAR_DNNL_FOLDER "/" + name).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (opened == nullptr)
      opened = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (opened == nullptr)
      throw Error(std::string("matmuls and convolutions need oneDNN (Debian's libdnnl2): ") +
                  dlerror());
    return opened;
  }();
  return handle;
}

struct OpenMp {
  explicit OpenMp(void *handle)
      : get(reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_max_threads"))),
        set(reinterpret_cast<void (*)(int)>(dlsym(handle, "omp_set_num_threads"))) {}

  int (*get)();
  void (*set)(int);
};

/// oneDNN uses the OpenMP that is global in the process if there is one, and else its own.
const std::array<OpenMp, 2> &getOpenMps() {
  static const std::array both{OpenMp(RTLD_DEFAULT), OpenMp(getHandle())};
  return both;
}

template <typename T>
char getTransposition(const Matrix<T> &matrix) {
  return matrix.isRowMajor() ? 'N' : 'T';
}

/// The stride of a dimension of size 1 is arbitrary, but the library checks it.
template <typename T>
int64_t getLeadingStride(const Matrix<T> &matrix) {
  Matrix<T> stored = matrix.isRowMajor() ? matrix : matrix.transposed();
  return std::max(stored.rowStride, stored.columns);
}

void callMatmul(Matrix<float> lhs, Matrix<float> rhs, Matrix<float> result, Write write) {
  dnnl_status_t status = AUTOPAR_DNNL(dnnl_sgemm)(
      getTransposition(lhs), getTransposition(rhs), result.rows, result.columns, lhs.columns, 1,
      lhs.data, getLeadingStride(lhs), rhs.data, getLeadingStride(rhs),
      write == Write::Accumulate ? 1 : 0, result.data, getLeadingStride(result));
  check(status, "a matmul");
}

} // namespace

void *find(const char *symbol) {
  void *function = dlsym(getHandle(), symbol);
  if (function == nullptr)
    throw Error(std::string("oneDNN lacks ") + symbol);
  return function;
}

void check(dnnl_status_t status, const char *what) {
  if (status == dnnl_out_of_memory)
    throw Error(std::string("not enough memory for ") + what);
  if (status != dnnl_success)
    throw Error(std::string("oneDNN refused ") + what + " with status " + std::to_string(status));
}

void multiply(Matrix<float> lhs, Matrix<float> rhs, Matrix<float> result, Write write) {
  SingleThreaded scope;
  // The library does not pack for a narrow result. It then runs at half speed if the terms of a sum
  // lie whole pages apart, since they compete for one set of the cache.
  constexpr int64_t pageElements = 1024, narrow = 512, height = 256, depth = 128;
  if (lhs.isRowMajor() || lhs.columnStride % pageElements != 0 || result.columns >= narrow ||
      result.columns < depth) {
    callMatmul(lhs, rhs, result, write);
    return;
  }
  alignas(64) float storage[depth][height + 16];
  for (int64_t first = 0; first < lhs.columns; first += depth)
    for (int64_t top = 0; top < lhs.rows; top += height) {
      Matrix<float> copy{&storage[0][0], std::min(depth, lhs.columns - first),
                         std::min(height, lhs.rows - top), std::ssize(storage[0])};
      convertRows(lhs.transposed().sliceRows(first, copy.rows).sliceColumns(top, copy.columns),
                  copy);
      callMatmul(copy.transposed(), rhs.sliceRows(first, copy.rows),
                 result.sliceRows(top, copy.columns), first == 0 ? write : Write::Accumulate);
    }
}

bool multiply(Matrix<BFloat16> lhs, Matrix<BFloat16> rhs, Matrix<float> result, Write write,
              float factor) {
  // Releases 2 and 3 export it with the arguments of dnnl_sgemm, but no header declares it.
  using Gemm =
      dnnl_status_t(char, char, dnnl_dim_t, dnnl_dim_t, dnnl_dim_t, float, const BFloat16 *,
                    dnnl_dim_t, const BFloat16 *, dnnl_dim_t, float, float *, dnnl_dim_t);
  static auto *const gemm = reinterpret_cast<Gemm *>(dlsym(getHandle(), "dnnl_gemm_bf16bf16f32"));
  if (gemm == nullptr)
    return false;
  SingleThreaded scope;
  dnnl_status_t status =
      gemm(getTransposition(lhs), getTransposition(rhs), result.rows, result.columns, lhs.columns,
           factor, lhs.data, getLeadingStride(lhs), rhs.data, getLeadingStride(rhs),
           write == Write::Accumulate ? 1 : 0, result.data, getLeadingStride(result));
  if (status == dnnl_unimplemented)
    return false;
  check(status, "a bf16 matmul");
  return true;
}

SingleThreaded::SingleThreaded() {
  for (size_t i = 0; i < before.size(); ++i)
    if (const OpenMp &own = getOpenMps()[i]; own.get != nullptr && (before[i] = own.get()) > 1)
      own.set(1);
}

SingleThreaded::~SingleThreaded() {
  for (size_t i = 0; i < before.size(); ++i)
    if (before[i] > 1)
      getOpenMps()[i].set(before[i]);
}

} // namespace autopar::onednn
