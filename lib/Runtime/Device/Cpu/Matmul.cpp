#include "autopar/Executable/Blocking.h"
#include "autopar/Runtime/Device/Cpu/Matrix.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"

#include <algorithm>
#include <numeric>

namespace autopar {
namespace {

/// Below this many multiplications, waking another thread costs more than it saves.
constexpr double taskMultiplications = 1 << 18;

/// Converts `source` into a dense f32 matrix at `storage`, keeping the order of its elements.
template <typename T>
Matrix<float> widen(const Matrix<T> &source, std::byte *storage) {
  bool isRowMajor = source.isRowMajor();
  Matrix<T> stored = isRowMajor ? source : source.transposed();
  auto wide = Matrix<float>::dense(storage, stored.rows, stored.columns);
  convertRows(stored, wide);
  return isRowMajor ? wide : wide.transposed();
}

/// Each block of the result sums over all of k in f32, and is rounded once.
template <typename T>
void multiplyHalves(const Matrix<T> &lhs, const Matrix<T> &rhs, const Matrix<T> &result,
                    const MatmulBlocking &blocking, std::byte *workspace) {
  constexpr int digits = std::is_same_v<T, BFloat16> ? 8 : 11;
  bool isRowMajor = result.isRowMajor();
  for (int64_t top = 0; top < result.rows; top += blocking.m) {
    int64_t rows = std::min(blocking.m, result.rows - top);
    for (int64_t left = 0; left < result.columns; left += blocking.n) {
      int64_t columns = std::min(blocking.n, result.columns - left);
      Matrix<T> block = result.sliceRows(top, rows).sliceColumns(left, columns);
      Matrix<T> stored = isRowMajor ? block : block.transposed();
      auto sums = Matrix<float>::dense(workspace + blocking.result, stored.rows, stored.columns);
      for (int64_t first = 0; first < lhs.columns; first += blocking.k) {
        int64_t depth = std::min(blocking.k, lhs.columns - first);
        multiply(
            widen(lhs.sliceRows(top, rows).sliceColumns(first, depth), workspace + blocking.lhs),
            widen(rhs.sliceRows(first, depth).sliceColumns(left, columns),
                  workspace + blocking.rhs),
            isRowMajor ? sums : sums.transposed(),
            first == 0 ? Write::Overwrite : Write::Accumulate, digits);
      }
      convertRows(sums, stored);
    }
  }
}

/// A task is one piece of one of the batch's results. Pieces divide the longer side, and never k,
/// so no two tasks add to one element.
template <typename T>
class MatmulOperation {
public:
  MatmulOperation(const proto::Matmul &matmul, const Bindings &bindings, Workers &workers)
      : matmul(matmul), bindings(bindings), workers(workers), blocking(matmul) {
    for (int64_t size : matmul.batch())
      count *= size;
    double each = static_cast<double>(matmul.m() * matmul.n()) * static_cast<double>(matmul.k());
    isShared = each * static_cast<double>(count) >= 2 * taskMultiplications;
    int64_t threads = workers.getNumSharers();
    // The fewest pieces that give every thread the same number of tasks.
    auto wanted = static_cast<double>(threads) / static_cast<double>(std::gcd(count, threads));
    auto worthwhile = static_cast<int64_t>(std::clamp(each / taskMultiplications, 1.0, wanted));
    int64_t side = std::max(matmul.m(), matmul.n());
    pieceSize = divideUp(divideUp(side, worthwhile), 16) * 16;
    pieces = divideUp(side, pieceSize);
  }

  void operator()() const {
    auto run = [this](int64_t task, int thread) { runTask(task, bindings.getWorkspace(thread)); };
    if (isShared)
      workers.share(count * pieces, run);
    else
      for (int64_t task = 0; task < count * pieces; ++task)
        run(task, 0);
  }

private:
  Matrix<T> getMatrix(const proto::View &view, int64_t index, int64_t rows, int64_t columns) const {
    T *data = reinterpret_cast<T *>(bindings.getAddress(view.buffer()));
    int rank = matmul.batch_size();
    for (int dim = rank - 1; dim >= 0; --dim) {
      data += index % matmul.batch(dim) * view.strides(dim);
      index /= matmul.batch(dim);
    }
    return {data, rows, columns, view.strides(rank), view.strides(rank + 1)};
  }

  void runTask(int64_t task, std::byte *workspace) const {
    Matrix<T> lhs = getMatrix(matmul.lhs(), task / pieces, matmul.m(), matmul.k());
    Matrix<T> rhs = getMatrix(matmul.rhs(), task / pieces, matmul.k(), matmul.n());
    Matrix<T> result = getMatrix(matmul.result(), task / pieces, matmul.m(), matmul.n());
    int64_t first = task % pieces * pieceSize;
    int64_t size = std::min(pieceSize, std::max(matmul.m(), matmul.n()) - first);
    if (matmul.m() >= matmul.n()) {
      lhs = lhs.sliceRows(first, size);
      result = result.sliceRows(first, size);
    } else {
      rhs = rhs.sliceColumns(first, size);
      result = result.sliceColumns(first, size);
    }
    if constexpr (std::is_same_v<T, Wide<T>>)
      multiply(lhs, rhs, result, Write::Overwrite);
    else
      multiplyHalves(lhs, rhs, result, blocking, workspace);
  }

  const proto::Matmul &matmul;
  const Bindings &bindings;
  Workers &workers;
  MatmulBlocking blocking;
  int64_t count = 1, pieces = 1, pieceSize = 0;
  bool isShared = false;
};

} // namespace

std::function<void()> prepareMatmul(const proto::Matmul &matmul, const Bindings &bindings,
                                    Workers &workers) {
  if (matmul.dtype() != proto::F64)
    loadMatmulLibrary();
  return instantiate<MatmulOperation>(matmul.dtype(), matmul, bindings, workers);
}

} // namespace autopar
