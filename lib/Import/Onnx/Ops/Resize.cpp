// Resize, one dimension at a time: each element is a weighted sum of a few others, whose positions
// and weights are computed at import.

#include "Import/Onnx/Node.h"

#include <cmath>

namespace autopar::onnx {

namespace {
class Resampler {
public:
  explicit Resampler(Node &node)
      : node(node), mode(node.getChoice("mode", {"nearest", "linear", "cubic"})),
        mapping(node.getChoice("coordinate_transformation_mode",
                               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                "align_corners", "asymmetric"})),
        rounding(node.getChoice("nearest_mode",
                                {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        slope(node.getFloat("cubic_coeff_a", -0.75)),
        excludesOutside(node.getFlag("exclude_outside")) {}

  bool blends() const { return mode != "nearest"; }

  Tensor resample(const Tensor &x, int64_t dim, int64_t count, double scale) const {
    int64_t size = x.shape()[dim], taps = mode == "cubic" ? 4 : mode == "linear" ? 2 : 1;
    Dims shape = replaceDim(x.shape(), dim, count);
    node.entry.budget.spend(count * taps / 4);
    auto type = RankedTensorType::get(count, x.element());
    std::vector<Array> positions(taps, {type.clone(node.builder.getI64Type())}),
        weights(taps, {type});
    for (int64_t place = 0; place < count; ++place) {
      double at = getSource(static_cast<double>(place), static_cast<double>(size),
                            static_cast<double>(count), scale);
      double first = blends() ? std::floor(at) - (taps == 4 ? 1 : 0) : getNearest(at), total = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        double from = first + static_cast<double>(tap);
        double inside = std::clamp(from, 0.0, static_cast<double>(size - 1));
        double weight = excludesOutside && inside != from ? 0 : getWeight(std::abs(from - at));
        positions[tap].values.push_back(inside);
        weights[tap].values.push_back(weight);
        total += weight;
      }
      for (Array &tap : weights)
        tap.values.back() /= total;
    }

    Tensor result;
    for (auto [position, weight] : llvm::zip_equal(positions, weights)) {
      Tensor term = take(x, dim, buildConstant(node.builder, position));
      if (blends())
        term = term * buildConstant(node.builder, weight).broadcast(shape, dim);
      result = result ? result + term : term;
    }
    return result;
  }

private:
  double getSource(double place, double size, double count, double scale) const {
    if (mapping == "asymmetric")
      return place / scale;
    if (mapping == "align_corners")
      return count > 1 ? place * (size - 1) / (count - 1) : 0;
    if (mapping == "pytorch_half_pixel" && count == 1)
      return 0;
    double shift = mapping == "half_pixel_symmetric" ? (size - count / scale) / 2 : 0;
    return shift + (place + 0.5) / scale - 0.5;
  }

  double getNearest(double at) const {
    if (rounding.starts_with("round"))
      return rounding.ends_with("floor") ? std::ceil(at - 0.5) : std::floor(at + 0.5);
    return rounding == "floor" ? std::floor(at) : std::ceil(at);
  }

  /// The interpolation kernel: linear, or Keys' cubic.
  double getWeight(double distance) const {
    if (mode != "cubic")
      return 1 - distance;
    if (distance <= 1)
      return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
    return slope * (distance - 1) * (distance - 2) * (distance - 2);
  }

  Node &node;
  StringRef mode, mapping, rounding;
  double slope;
  bool excludesOutside;
};
} // namespace

static Tensor lowerResize(Node &node) {
  Resampler resampler(node);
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
      x = resampler.resample(x, dim, static_cast<int64_t>(count), scale);
  }
  return x.to(input.element());
}

void addResize(Lowerings &table) { table["Resize"] = lowerResize; }

} // namespace autopar::onnx
