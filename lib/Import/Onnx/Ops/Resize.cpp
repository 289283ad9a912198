#include "Import/Formulas/Resize.h"
#include "Import/Onnx/Node.h"

#include <cmath>

namespace autopar::onnx {

static Tensor lowerResize(Node &node) {
  Resampler resampler{
      node.getChoice("mode", {"nearest", "linear", "cubic"}),
      node.getChoice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric"}),
      node.getChoice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      node.getFloat("cubic_coeff_a", -0.75), node.getFlag("exclude_outside")};
  Tensor input = resampler.blends() ? node.floats(0) : node.input(0);
  require(!node.getFlag("antialias"), "antialias is not supported");
  node.getChoice("keep_aspect_ratio_policy", {"stretch"});
  // The region and the value outside it concern only tf_crop_and_resize, which is refused.
  node.ignore(1);
  node.getFloat("extrapolation_value", 0);

  Dims dims = toDims(node.getInts("axes", dimRange(0, input.rank())), input.rank());
  auto getList = [&](int number) {
    return node.has(number) ? node.known(number).values : std::vector<Number>();
  };
  std::vector<Number> scales = getList(2), counts = getList(3);
  require(scales.empty() != counts.empty() && scales.size() + counts.size() == dims.size(),
          "it needs either a scale or a size for each axis");
  Tensor x = resampler.blends() ? input.widened() : input;
  for (auto [number, dim] : llvm::enumerate(dims)) {
    auto size = static_cast<double>(x.shape()[dim]);
    auto scale = static_cast<double>(scales.empty() ? counts[number] / size : scales[number]);
    Number count = std::floor(scales.empty() ? counts[number] : size * scale);
    require(count >= 1 && count <= 0x1p48,
            "axis " + Twine(dim) + " would have no elements, or more than 2^48");
    if (scale != 1)
      x = resampler.resample(node.entry.budget, x, dim, static_cast<int64_t>(count), scale);
  }
  return x.to(input.element());
}

void addResize(Lowerings &table) { table["Resize"] = lowerResize; }

} // namespace autopar::onnx
