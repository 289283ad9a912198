// AMX multiplies bf16 numbers and sums in f32, 16 times as fast as the vector unit
// multiplies f32. An f32 number is exactly the sum of three bf16 parts, each at most 2^-8 of the
// one before. Of the nine products of parts, the three smallest are about as large as the rounding
// of an f32 product, and have no bias, so six give f32's accuracy. An f16 number has two parts, and
// needs four.
//
// A block of the smaller operand stays packed in the second-level cache. The other passes it a
// panel at a time, and its next panel is fetched while AMX works.

#include "Amx.h"

#ifdef __x86_64__

#include "Kernel.h"
#include "Runtime/Device/Cpu/OneDnn.h"
#include "autopar/Runtime/Device/DebugSwitches.h"

#include <cpuid.h>
#include <cstdlib>
#include <memory>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace autopar::amx {
namespace {

/// A block's limits. Processors with AMX have 2 MiB of second-level cache, or 2048 tiles.
constexpr int64_t mostSteps = 12, mostTiles = 1100;

/// `result` has a row for each of the block's rows, and a column for each of `passing`'s.
template <int Parts>
void multiplyBlock(const Operand &block, const Operand &passing, const Matrix<float> &result,
                   Write write, Tile *memory) {
  int64_t steps = countPanels(block.matrix.columns), panelTiles = steps * 2 * Parts;
  Tile *panel = memory, *panels = memory + panelTiles;
  bool isPacked = pack<Parts>(block, panels);
  for (int64_t first = 0; first < result.columns; first += panelSide) {
    Operand own = passing.sliceRows(first, panelSide);
    Matrix<float> strip = result.sliceColumns(first, own.matrix.rows);
    if (!isPacked || !pack<Parts>(own, panel)) {
      if (block.isLeft)
        onednn::multiply(block.matrix, own.matrix.transposed(), strip, write);
      else
        onednn::multiply(own.matrix, block.matrix.transposed(), strip.transposed(), write);
      continue;
    }
    Prefetcher ahead(passing.sliceRows(first + own.matrix.rows, panelSide).matrix,
                     countPanels(strip.rows) * steps);
    for (int64_t top = 0; top < strip.rows; top += panelSide) {
      const Tile *resident = panels + top / panelSide * panelTiles;
      Matrix<float> square = strip.sliceRows(top, std::min(panelSide, strip.rows - top));
      if (block.isLeft)
        multiplyPanels<Parts>(resident, panel, steps, square, write, ahead);
      else
        multiplyPanels<Parts>(panel, resident, steps, square.transposed(), write, ahead);
    }
  }
}

/// The size of the fewest equal pieces of at most `most` panels.
int64_t divideEvenly(int64_t size, int64_t most) {
  int64_t panels = countPanels(size), pieces = (panels + most - 1) / most;
  return (panels + pieces - 1) / pieces * panelSide;
}

template <int Parts>
void multiplyInBlocks(Operand staying, Operand passing, Matrix<float> result, Write write,
                      Tile *memory) {
  if (staying.matrix.rows >= passing.matrix.rows) {
    std::swap(staying, passing);
    result = result.transposed();
  }
  int64_t terms = divideEvenly(staying.matrix.columns, mostSteps);
  int64_t rows = divideEvenly(result.rows, mostTiles / (countPanels(terms) * 2 * Parts));
  for (int64_t top = 0; top < result.rows; top += rows)
    for (int64_t first = 0; first < staying.matrix.columns; first += terms) {
      Operand block = staying.sliceRows(top, rows).sliceTerms(first, terms);
      multiplyBlock<Parts>(block, passing.sliceTerms(first, terms),
                           result.sliceRows(top, block.matrix.rows),
                           first == 0 ? write : Write::Accumulate, memory);
    }
}

/// The thread's memory for packed panels, or null. One huge page spreads evenly over the cache.
Tile *getMemory() {
  constexpr size_t bytes = size_t{2} << 20;
  thread_local std::unique_ptr<void, decltype(&std::free)> memory(nullptr, std::free);
  if (!memory) {
    memory.reset(std::aligned_alloc(bytes, bytes));
    if (memory)
      madvise(memory.get(), bytes, MADV_HUGEPAGE);
  }
  return static_cast<Tile *>(memory.get());
}

bool isAvailable() {
  static const bool available = [] {
    constexpr unsigned bf16AndTiles = (1U << 22) | (1U << 24);
    constexpr int requestPermission = 0x1023, tileData = 18;
    unsigned a = 0, b = 0, c = 0, d = 0;
    return DebugSwitches::fromEnvironment().usesAmx &&
           detail::getVectorUnit() == detail::VectorUnit::Avx512 &&
           __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (d & bf16AndTiles) == bf16AndTiles &&
           syscall(SYS_arch_prctl, requestPermission, tileData) == 0;
  }();
  return available;
}

} // namespace

bool multiply(Matrix<float> lhs, Matrix<float> rhs, Matrix<float> result, Write write, int digits) {
  // Packing takes time for each element, and only a matmul with long sides reuses them enough.
  int64_t parts = (digits + 7) / 8, side = parts == 1 ? panelSide : 2 * panelSide;
  if (std::min({result.rows, result.columns, lhs.columns}) < side ||
      result.rows * result.columns < 8 * side * side * side / lhs.columns)
    return false;
  Tile *memory = isAvailable() ? getMemory() : nullptr;
  if (memory == nullptr)
    return false;
  auto run = std::array{multiplyInBlocks<1>, multiplyInBlocks<2>, multiplyInBlocks<3>}[parts - 1];
  configureTiles();
  run({lhs, true}, {rhs.transposed(), false}, result, write, memory);
  releaseTiles();
  return true;
}

} // namespace autopar::amx

#else

namespace autopar::amx {

bool multiply(Matrix<float>, Matrix<float>, Matrix<float>, Write, int) { return false; }

} // namespace autopar::amx

#endif
