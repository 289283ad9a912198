#include "Resize.h"

#include <cmath>

namespace autopar::importer {

Tensor Resampler::resample(Budget &budget, const Tensor &x, int64_t dim, int64_t count,
                           double scale) const {
  int64_t size = x.shape()[dim], taps = mode == "cubic" ? 4 : mode == "linear" ? 2 : 1;
  double narrowing = antialiases && blends() ? std::min(scale, 1.0) : 1;
  if (narrowing < 1)
    taps = 2 * static_cast<int64_t>(std::ceil(static_cast<double>(taps) / 2 / narrowing));
  Dims shape = replaceDim(x.shape(), dim, count);
  budget.spend((count + 16) * taps / 4);
  auto type = RankedTensorType::get(count, x.element());
  std::vector<Array> positions(taps, {type.clone(x.getBuilder().getI64Type())}),
      weights(taps, {type});
  for (int64_t place = 0; place < count; ++place) {
    double at = getSource(static_cast<double>(place), static_cast<double>(size),
                          static_cast<double>(count), scale);
    double first = blends() ? std::floor(at) - static_cast<double>(taps) / 2 + 1 : getNearest(at);
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      double from = first + static_cast<double>(tap);
      double inside = std::clamp(from, 0.0, static_cast<double>(size - 1));
      double weight =
          excludesOutside && inside != from ? 0 : getWeight(std::abs(from - at) * narrowing);
      positions[tap].values.push_back(inside);
      weights[tap].values.push_back(weight);
      total += weight;
    }
    for (Array &tap : weights)
      tap.values.back() /= total == 0 ? 1 : total;
  }

  Tensor result;
  for (auto [position, weight] : llvm::zip_equal(positions, weights)) {
    Tensor term = take(x, dim, buildConstant(x.getBuilder(), position));
    if (blends())
      term = term * buildConstant(x.getBuilder(), weight).broadcast(shape, dim);
    result = result ? result + term : term;
  }
  return result;
}

Tensor Resampler::findInside(TensorBuilder &builder, int64_t size, int64_t count) const {
  Array flags{RankedTensorType::get(count, builder.getI1Type())};
  for (int64_t place = 0; place < count; ++place) {
    double at = getSource(static_cast<double>(place), static_cast<double>(size),
                          static_cast<double>(count), 1);
    flags.values.push_back(at >= 0 && at <= static_cast<double>(size - 1) ? 1 : 0);
  }
  return buildConstant(builder, flags);
}

double Resampler::getSource(double place, double size, double count, double scale) const {
  if (mapping == "tf_crop_and_resize") {
    double span = (cropEnd - cropStart) * (size - 1);
    return cropStart * (size - 1) + (count > 1 ? place * span / (count - 1) : span / 2);
  }
  if (mapping == "tf_half_pixel_for_nn")
    return (place + 0.5) / scale;
  if (mapping == "asymmetric")
    return place / scale;
  if (mapping == "align_corners")
    return count > 1 ? place * (size - 1) / (count - 1) : 0;
  if (mapping == "pytorch_half_pixel" && count == 1)
    return 0;
  double shift = mapping == "half_pixel_symmetric" ? (size - count / scale) / 2 : 0;
  return shift + (place + 0.5) / scale - 0.5;
}

double Resampler::getNearest(double at) const {
  // A scale is an f32, and frameworks divide in f32. So 4 / (4 / 3) is 3, and not just below it.
  if (at < 0x1p22)
    at = static_cast<float>(at);
  if (rounding.starts_with("round"))
    return rounding.ends_with("floor") ? std::ceil(at - 0.5) : std::floor(at + 0.5);
  return rounding == "floor" ? std::floor(at) : std::ceil(at);
}

/// The interpolation kernel: linear, or Keys' cubic.
double Resampler::getWeight(double distance) const {
  if (mode != "cubic")
    return std::max(1 - distance, 0.0);
  if (distance <= 1)
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
  return distance >= 2 ? 0 : slope * (distance - 1) * (distance - 2) * (distance - 2);
}

} // namespace autopar::importer
