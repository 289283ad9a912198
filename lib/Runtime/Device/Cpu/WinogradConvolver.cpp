#include "Convolver.h"
#include "autopar/Runtime/Device/Cpu/Matrix.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"

#include <cstring>
#include <utility>

namespace autopar {

// F(2 x 2, 3 x 3), from Lavin and Gray, "Fast algorithms for convolutional neural networks" (2016).
// A tile of 2 x 2 outputs is A' [(G g G') * (B' d B)] A, for the 4 x 4 inputs d under it and the
// window g. Summed over channels, the 16 elementwise products are 16 matmuls, which do 16
// multiplications for a direct convolution's 36. The transforms only add and halve, so the rounding
// errors stay as small as a direct convolution's, which those of larger tiles would not.
//
// The input's gradient is the same with the window turned around. The weight's is the transpose:
// G' [sum over tiles of (A y A') * (B' d B)] G.

namespace {

/// Some channels of one pixel.
constexpr int64_t winogradLanes = 8;
using Channels = float __attribute__((vector_size(winogradLanes * sizeof(float))));
template <size_t N>
struct Line {
  Channels &operator[](size_t i) { return values[i]; }
  const Channels &operator[](size_t i) const { return values[i]; }
  Channels values[N];
};
constexpr auto transformInput = [](const Line<4> &d) {
  return Line<4>{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
};
constexpr auto transformWindow = [](const Line<3> &g) {
  return Line<4>{g[0], (g[0] + g[2] + g[1]) * 0.5F, (g[0] + g[2] - g[1]) * 0.5F, g[2]};
};
constexpr auto restoreOutput = [](const Line<4> &m) {
  return Line<2>{m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
};
constexpr auto transformOutput = [](const Line<2> &y) {
  return Line<4>{y[0], y[0] + y[1], y[0] - y[1], -y[1]};
};
constexpr auto restoreWindow = [](const Line<4> &u) {
  return Line<3>{u[0] + (u[1] + u[2]) * 0.5F, (u[1] - u[2]) * 0.5F, u[3] + (u[1] + u[2]) * 0.5F};
};

/// N x N vectors of channels.
template <size_t N>
using Patch = std::array<std::array<float *, N>, N>;

/// Applies a transform down and across a patch, in each of `count` channels.
template <size_t From, size_t To, typename Transform>
void transformPatch(const Patch<From> &source, const Patch<To> &target, int64_t count,
                    Transform transform) {
  vectorize([&source, &target, count, transform] {
    for (int64_t first = 0; first < count; first += winogradLanes) {
      // The last vector may repeat some channels.
      int64_t start = std::min(first, count - winogradLanes);
      Line<From> half[To];
#pragma GCC unroll 4
      for (size_t column = 0; column < From; ++column) {
        Line<From> line;
        for (size_t row = 0; row < From; ++row)
          std::memcpy(&line[row], source[row][column] + start, sizeof(Channels));
        Line<To> transformed = transform(line);
        for (size_t row = 0; row < To; ++row)
          half[row][column] = transformed[row];
      }
#pragma GCC unroll 4
      for (size_t row = 0; row < To; ++row) {
        Line<To> full = transform(half[row]);
        for (size_t column = 0; column < To; ++column)
          std::memcpy(target[row][column] + start, &full[column], sizeof(Channels));
      }
    }
  });
}

/// 16 matrices of one shape, one for each element of a transformed patch.
struct Planes {
  int64_t rows, columns;
  float *data = nullptr;

  /// Planes a power of two apart would compete for one set of the cache.
  int64_t getStride() const { return (divideUp(rows * columns, 64) * 4 + 1) * 16; }
  Matrix<float> get(int64_t plane, int64_t height) const {
    return Matrix<float>::dense(data + plane * getStride(), height, columns);
  }
  Patch<4> getPatch(int64_t row) const {
    Patch<4> patch;
    for (int64_t plane = 0; plane < 16; ++plane)
      patch[plane / 4][plane % 4] = data + plane * getStride() + row * columns;
    return patch;
  }
};

/// A batch of images, in tiles that start every 2 pixels from (-padding, -padding).
struct TiledImages {
  int64_t height, width, channels;
  std::array<int64_t, 2> padding{}, tiles{};
  float *data = nullptr;

  /// Pixels outside the image are `outside`.
  template <size_t N>
  Patch<N> getPatch(int64_t tile, float *outside) const {
    int64_t sample = tile / (tiles[0] * tiles[1]);
    int64_t top = tile / tiles[1] % tiles[0] * 2 - padding[0],
            left = tile % tiles[1] * 2 - padding[1];
    Patch<N> patch;
    for (int64_t y = top; auto &row : patch) {
      for (int64_t x = left; float *&pixel : row) {
        bool isInside = y >= 0 && y < height && x >= 0 && x < width;
        pixel = isInside ? data + ((sample * height + y) * width + x) * channels : outside;
        ++x;
      }
      ++y;
    }
    return patch;
  }
};

class Winograd {
public:
  explicit Winograd(const Convolution &op) : result(op.result), window{op.filters, op.channels} {
    const Convolution::Dimension &down = op.dimensions[0], &across = op.dimensions[1];
    source = {down.input, across.input, op.channels, {down.padding, across.padding}};
    target = {down.output, across.output, op.filters};
    if (result == Convolution::Input) {
      std::swap(source, target);
      source.padding = {2 - down.padding, 2 - across.padding};
      target.padding = {};
    }
    source.tiles = target.tiles = {divideUp(target.height, 2), divideUp(target.width, 2)};
    numTiles = op.batch * target.tiles[0] * target.tiles[1];
    // Each block of tiles packs the transformed window again, so wide layers take more at a time.
    int64_t most = std::clamp<int64_t>(std::max(op.channels, op.filters), 96, 256);
    int64_t blockTiles = divideUp(numTiles, divideUp(numTiles, most));
    ofSource = {blockTiles, source.channels};
    ofTarget = {blockTiles, target.channels};
  }

  int64_t getNumTiles() const { return numTiles; }
  size_t getScratchBytes() const {
    int64_t planes = window.getStride() + ofSource.getStride() + ofTarget.getStride();
    return (16 * planes + 2 * getWidest()) * sizeof(float);
  }

  /// Works on its own copy, since it notes the addresses.
  void run(const Convolver::Parts &parts, std::byte *scratch) && {
    auto *next = reinterpret_cast<float *>(scratch);
    for (Planes *planes : {&window, &ofSource, &ofTarget})
      planes->data = std::exchange(next, next + 16 * planes->getStride());
    float *zeros = next, *discarded = next + getWidest();
    std::fill_n(zeros, getWidest(), 0);
    bool isReversed = result == Convolution::Input;
    source.data = reinterpret_cast<float *>(parts[isReversed ? 2 : 0]);
    target.data = reinterpret_cast<float *>(parts[isReversed ? 0 : 2]);
    auto *weight = reinterpret_cast<float *>(parts[1]);

    for (int64_t filter = 0; filter < window.rows && result != Convolution::Weight; ++filter)
      transformPatch(getWindow(weight, filter), window.getPatch(filter), window.columns,
                     transformWindow);
    for (int64_t first = 0; first < numTiles; first += ofSource.rows) {
      int64_t count = std::min(ofSource.rows, numTiles - first);
      for (int64_t tile = 0; tile < count; ++tile) {
        transformPatch(source.getPatch<4>(first + tile, zeros), ofSource.getPatch(tile),
                       source.channels, transformInput);
        if (result == Convolution::Weight)
          transformPatch(target.getPatch<2>(first + tile, zeros), ofTarget.getPatch(tile),
                         target.channels, transformOutput);
      }
      multiplyPlanes(count, first == 0);
      for (int64_t tile = 0; tile < count && result != Convolution::Weight; ++tile)
        transformPatch(ofTarget.getPatch(tile), target.getPatch<2>(first + tile, discarded),
                       target.channels, restoreOutput);
    }
    for (int64_t filter = 0; filter < window.rows && result == Convolution::Weight; ++filter)
      transformPatch(window.getPatch(filter), getWindow(weight, filter), window.columns,
                     restoreWindow);
  }

private:
  int64_t getWidest() const { return std::max(window.rows, window.columns); }

  Patch<3> getWindow(float *weight, int64_t filter) const {
    Patch<3> patch;
    for (int64_t at = 0; at < 9; ++at)
      patch[at / 3][at % 3] =
          weight + (filter * 9 + (result == Convolution::Input ? 8 - at : at)) * window.columns;
    return patch;
  }

  void multiplyPlanes(int64_t tiles, bool isFirst) const {
    for (int64_t plane = 0; plane < 16; ++plane) {
      Matrix<float> x = ofSource.get(plane, tiles), y = ofTarget.get(plane, tiles);
      Matrix<float> w = window.get(plane, window.rows);
      if (result == Convolution::Weight)
        multiply(y.transposed(), x, w, isFirst ? Write::Overwrite : Write::Accumulate);
      else
        multiply(x, result == Convolution::Output ? w.transposed() : w, y, Write::Overwrite);
    }
  }

  Convolution::Part result;
  /// For the input's gradient, the source is the output's gradient.
  TiledImages source{}, target{};
  int64_t numTiles = 0;
  Planes window, ofSource{}, ofTarget{};
};

} // namespace

Convolver makeWinogradConvolver(const Convolution &op) {
  // With fewer channels or tiles, the transforms cost what the matmuls save.
  constexpr int64_t fewestChannels = 32, fewestTiles = 96;
  if (op.dtype != proto::F32 || op.groups != 1 || op.dimensions.size() != 2 ||
      std::min(op.channels, op.filters) < fewestChannels ||
      std::ranges::any_of(op.dimensions, [](const Convolution::Dimension &dim) {
        return dim.window != 3 || dim.stride != 1 || dim.dilation != 1 || dim.padding > 2 ||
               std::min(dim.input, dim.output) < 4;
      }))
    return {};
  Winograd plan(op);
  if (plan.getNumTiles() < fewestTiles)
    return {};
  loadMatmulLibrary();
  return {[plan](const Convolver::Parts &parts, std::byte *scratch) {
            Winograd(plan).run(parts, scratch);
          },
          plan.getScratchBytes()};
}

} // namespace autopar
