// Threads divide the batch. For the weight, each then has a partial sum, and those are added in
// their order.

#include "Convolver.h"
#include "autopar/Core/Executable.h"
#include "autopar/Runtime/Device/Cpu/Matrix.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"
#include "autopar/Runtime/Device/Cpu/Vectorize.h"
#include "autopar/Support/Host.h"

namespace autopar {
namespace {

/// Below this many multiplications, waking another thread costs more than it saves.
constexpr double convolutionTaskSize = 1 << 20;

struct Piece {
  Convolver convolver;
  Convolver::Parts parts;
  /// Offsets in the library's memory: its partial sum of the weight, if kept there, and scratch.
  int64_t partial, scratch;
};

/// A vector as a matrix of one row.
template <typename T>
Matrix<T> asRow(std::byte *data, int64_t begin, int64_t end) {
  return Matrix<T>::dense(reinterpret_cast<T *>(data) + begin, 1, end - begin);
}

int64_t padToLine(int64_t bytes) { return divideUp(bytes, 64) * 64; }

Convolver chooseWideConvolver(const Convolution &op) {
  for (auto *make : {makeWinogradConvolver, makeLibraryConvolver})
    if (Convolver convolver = make(op); convolver.run)
      return convolver;
  return makeMatmulConvolver(op);
}

/// Convolves bf16 tensors as copies in f32.
Convolver makeWideningConvolver(Convolution op) {
  op.dtype = proto::F32;
  Convolver wide = chooseWideConvolver(op);
  std::array<int64_t, 4> offsets{};
  for (int part = 0; part < 3; ++part)
    offsets[part + 1] = offsets[part] + padToLine(op.countElements(part) * 4);
  auto run = [=](const Convolver::Parts &parts, std::byte *scratch) {
    Convolver::Parts copies;
    for (int part = 0; part < 3; ++part) {
      copies[part] = scratch + offsets[part];
      if (int64_t count = op.countElements(part); part != op.result)
        convertRows(asRow<BFloat16>(parts[part], 0, count), asRow<float>(copies[part], 0, count));
    }
    if (op.result == Convolution::Weight)
      copies[op.result] = parts[op.result];
    wide.run(copies, scratch + offsets.back());
    if (int64_t count = op.countElements(op.result); op.result != Convolution::Weight)
      convertRows(asRow<float>(copies[op.result], 0, count),
                  asRow<BFloat16>(parts[op.result], 0, count));
  };
  return {run, offsets.back() + wide.scratchBytes};
}

Convolver chooseConvolver(const Convolution &op) {
  if (op.dtype != proto::BF16)
    return chooseWideConvolver(op);
  Convolver convolver;
  try {
    convolver = multipliesBf16() ? makeLibraryConvolver(op) : Convolver();
  } catch (const Error &) {
    // oneDNN refuses bf16 for some geometries and processors.
    return makeWideningConvolver(op);
  }
  return convolver.run ? convolver : makeWideningConvolver(op);
}

template <typename T>
void addPartialSum(std::byte *total, const std::byte *partial, int64_t begin, int64_t end) {
  vectorize([=] {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i)
      reinterpret_cast<T *>(total)[i] += reinterpret_cast<const T *>(partial)[i];
  });
}

std::function<void()> prepareConvolution(const proto::LibraryCall &call, const Bindings &bindings,
                                         CpuContext &context) {
  Convolution op(call);
  requireOfCall(call, op.dtype != proto::F16, "bf16, f32 or f64 on a CPU");
  Workers &workers = context.workers;
  LibraryMemory &memory = context.memory;
  std::array sizes{op.countElements(0), op.countElements(1), op.countElements(2)};
  int64_t width = getByteWidth(op.dtype), windows = sizes[2] / (op.groups * op.filters);
  double work = static_cast<double>(windows) * static_cast<double>(sizes[1]) / convolutionTaskSize;
  auto wanted = static_cast<int64_t>(std::clamp<double>(work, 1, workers.getNumSharers()));
  int64_t samples = divideUp(op.batch, wanted), used = 0;
  bool hasPartialSums = op.result == Convolution::Weight, isRounded = op.dtype == proto::BF16;

  std::vector<Piece> pieces;
  for (int64_t first = 0; first < op.batch; first += samples) {
    Convolution own = op;
    own.batch = std::min(samples, op.batch - first);
    Piece &piece = pieces.emplace_back(Piece{chooseConvolver(own)});
    for (int part = 0; part < 3; ++part)
      piece.parts[part] = bindings.getAddress(*op.buffers[part]) +
                          (part == 1 ? 0 : sizes[part] / op.batch * first * width);
    piece.partial = used;
    piece.scratch = used + (hasPartialSums && (first > 0 || isRounded)
                                ? padToLine(sizes[1] * std::max<int64_t>(width, 4))
                                : 0);
    used = piece.scratch + padToLine(static_cast<int64_t>(piece.convolver.scratchBytes));
  }
  memory.reserve(used);

  auto add = op.dtype == proto::F64 ? addPartialSum<double> : addPartialSum<float>;
  return [=, &workers, &memory] {
    auto count = std::ssize(pieces);
    workers.share(count, [&](int64_t number, int) {
      const Piece &piece = pieces[number];
      Convolver::Parts parts = piece.parts;
      if (hasPartialSums && (number > 0 || isRounded))
        parts[1] = memory.get() + piece.partial;
      piece.convolver.run(parts, memory.get() + piece.scratch);
    });
    if (!hasPartialSums)
      return;
    workers.share(count, [&](int64_t number, int) {
      std::byte *weight = pieces[0].parts[1], *total = isRounded ? memory.get() : weight;
      int64_t begin = sizes[1] * number / count, end = sizes[1] * (number + 1) / count;
      for (int64_t other = 1; other < count; ++other)
        add(total, memory.get() + pieces[other].partial, begin, end);
      if (isRounded)
        convertRows(asRow<float>(total, begin, end), asRow<BFloat16>(weight, begin, end));
    });
  };
}

const Routine<CpuContext> convolveRoutine("convolve", prepareConvolution);

} // namespace
} // namespace autopar
