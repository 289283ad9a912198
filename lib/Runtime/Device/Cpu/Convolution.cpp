// Threads divide the batch. For the weight, each then has a partial sum, and those are added in
// their order.

#include "Convolver.h"
#include "autopar/Core/Executable.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"
#include "autopar/Runtime/Device/Cpu/Vectorize.h"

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
  requireOfCall(call, op.dtype == proto::F32 || op.dtype == proto::F64, "f32 or f64 on a CPU");
  Workers &workers = context.workers;
  LibraryMemory &memory = context.memory;
  std::array sizes{op.countElements(0), op.countElements(1), op.countElements(2)};
  int64_t width = getByteWidth(op.dtype), windows = sizes[2] / (op.groups * op.filters);
  double work = static_cast<double>(windows) * static_cast<double>(sizes[1]) / convolutionTaskSize;
  auto wanted = static_cast<int64_t>(std::clamp<double>(work, 1, workers.getNumSharers()));
  int64_t samples = divideUp(op.batch, wanted), used = 0;
  bool hasPartialSums = op.result == Convolution::Weight;

  std::vector<Piece> pieces;
  for (int64_t first = 0; first < op.batch; first += samples) {
    Convolution own = op;
    own.batch = std::min(samples, op.batch - first);
    Piece &piece = pieces.emplace_back(Piece{makeLibraryConvolver(own)});
    if (!piece.convolver.run)
      piece.convolver = makeMatmulConvolver(own);
    for (int part = 0; part < 3; ++part)
      piece.parts[part] = bindings.getAddress(*op.buffers[part]) +
                          (part == 1 ? 0 : sizes[part] / op.batch * first * width);
    piece.partial = used;
    piece.scratch = used + (hasPartialSums && first > 0 ? divideUp(sizes[1] * width, 64) * 64 : 0);
    used = piece.scratch + static_cast<int64_t>(piece.convolver.scratchBytes);
  }
  memory.reserve(used);

  auto add = op.dtype == proto::F64 ? addPartialSum<double> : addPartialSum<float>;
  return [=, &workers, &memory] {
    auto count = std::ssize(pieces);
    workers.share(count, [&](int64_t number, int) {
      const Piece &piece = pieces[number];
      Convolver::Parts parts = piece.parts;
      if (hasPartialSums && number > 0)
        parts[1] = memory.get() + piece.partial;
      piece.convolver.run(parts, memory.get() + piece.scratch);
    });
    if (hasPartialSums && count > 1)
      workers.share(count, [&](int64_t number, int) {
        for (int64_t other = 1; other < count; ++other)
          add(pieces[0].parts[1], memory.get() + pieces[other].partial, sizes[1] * number / count,
              sizes[1] * (number + 1) / count);
      });
  };
}

const Routine<CpuContext> convolveRoutine("convolve", prepareConvolution);

} // namespace
} // namespace autopar
