#include "Import/Formulas/Resize.h"
#include "Import/Onnx/Node.h"

#include <cmath>

namespace autopar::onnx {

static std::vector<Number> getNumbers(Node &node, int number) {
  return node.has(number) ? node.known(number).values : std::vector<Number>();
}

namespace {
/// What becomes of one dimension.
struct Scaling {
  int64_t dim;
  /// The result's size over the input's, before it is rounded to `count`.
  double scale;
  Number count;
};
} // namespace

static SmallVector<Scaling> getScalings(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims,
                                        ArrayRef<Number> scales, ArrayRef<Number> counts) {
  require(scales.empty() != counts.empty() && scales.size() + counts.size() == dims.size(),
          "it needs either a scale or a size for each axis");
  SmallVector<Scaling> scalings;
  for (auto [number, dim] : llvm::enumerate(dims)) {
    auto size = static_cast<double>(shape[dim]);
    auto scale = static_cast<double>(scales.empty() ? counts[number] / size : scales[number]);
    scalings.push_back({dim, scale, std::floor(scales.empty() ? counts[number] : size * scale)});
  }
  return scalings;
}

static int64_t getCount(const Scaling &scaling) {
  require(scaling.count >= 1 && scaling.count <= 0x1p48,
          "axis " + Twine(scaling.dim) + " would have no elements, or more than 2^48");
  return static_cast<int64_t>(scaling.count);
}

/// `Upsample`, and `Resize` in opset 10. The nearest pixel of a dimension that shrinks is the next.
static Tensor lowerUpsample(Node &node) {
  Resampler resampler{node.getChoice("mode", {"nearest", "linear"}), "asymmetric"};
  Tensor x = resampler.blends() ? node.floats(0).widened() : node.input(0);
  for (const Scaling &scaling :
       getScalings(x.shape(), dimRange(0, x.rank()), getNumbers(node, 1), {})) {
    resampler.rounding = scaling.scale < 1 ? "ceil" : "floor";
    if (int64_t count = getCount(scaling); scaling.scale != 1)
      x = resampler.resample(node.entry.budget, x, scaling.dim, count, scaling.scale);
  }
  return x.to(node.input(0).element());
}

static void keepAspect(MutableArrayRef<Scaling> scalings, ArrayRef<int64_t> shape,
                       bool fitsInside) {
  auto [least, most] = std::ranges::minmax(scalings, {}, &Scaling::scale);
  for (Scaling &scaling : scalings) {
    scaling.scale = fitsInside ? least.scale : most.scale;
    scaling.count = std::floor(scaling.scale * static_cast<double>(shape[scaling.dim]) + 0.5);
  }
}

static Tensor lowerResize(Node &node) {
  if (node.opset < 11)
    return lowerUpsample(node);
  Resampler resampler{
      node.getChoice("mode", {"nearest", "linear", "cubic"}),
      node.getChoice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      node.getChoice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      node.getFloat("cubic_coeff_a", -0.75),
      node.getFlag("exclude_outside"),
      node.getFlag("antialias")};
  Tensor x = resampler.blends() ? node.floats(0).widened() : node.input(0);
  std::vector<Number> counts = getNumbers(node, 3);
  SmallVector<Scaling> scalings =
      getScalings(x.shape(), toDims(node.getInts("axes", dimRange(0, x.rank())), x.rank()),
                  getNumbers(node, 2), counts);
  StringRef policy =
      node.getChoice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy != "stretch" && !counts.empty())
    keepAspect(scalings, x.shape(), policy == "not_larger");

  // The region and the value outside it concern only a crop.
  node.ignore(1);
  double outside = node.getFloat("extrapolation_value", 0);
  std::vector<Number> region;
  if (resampler.mapping == "tf_crop_and_resize") {
    region = getNumbers(node, 1);
    require(region.size() == 2 * scalings.size() &&
                llvm::all_of(region, [](Number bound) { return std::abs(bound) < 0x1p48; }),
            "it needs a start and an end for each axis");
  }
  for (auto [number, scaling] : llvm::enumerate(scalings)) {
    int64_t size = x.shape()[scaling.dim], count = getCount(scaling);
    if (!region.empty()) {
      resampler.cropStart = static_cast<double>(region[number]);
      resampler.cropEnd = static_cast<double>(region[number + scalings.size()]);
    }
    if (scaling.scale == 1 && resampler.cropStart == 0 && resampler.cropEnd == 1)
      continue;
    x = resampler.resample(node.entry.budget, x, scaling.dim, count, scaling.scale);
    if (!region.empty())
      x = select(resampler.findInside(node.builder, size, count).broadcast(x.shape(), scaling.dim),
                 x, x.filled(outside));
  }
  return x.to(node.input(0).element());
}

void addResize(Lowerings &table) {
  table["Resize"] = lowerResize;
  table["Upsample"] = lowerUpsample;
}

} // namespace autopar::onnx
