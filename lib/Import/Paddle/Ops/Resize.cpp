#include "Import/Formulas/Resize.h"
#include "Import/Formulas/Sampling.h"
#include "Import/Paddle/Node.h"

#include <cmath>

namespace autopar::paddle {

/// Paddle finds the nearest element in f32, which decides where a boundary falls.
static Tensor takeNearest(Node &node, const Tensor &x, int64_t dim, int64_t count, float ratio,
                          bool alignsCorners) {
  node.entry.budget.spend(count / 4);
  Array positions{RankedTensorType::get(count, node.builder.getI64Type())};
  for (int64_t place = 0; place < count; ++place) {
    float at = ratio * static_cast<float>(place) + (alignsCorners ? 0.5F : 0);
    positions.values.push_back(std::min<Number>(std::floor(at), x.shape()[dim] - 1));
  }
  return take(x, dim, buildConstant(node.builder, positions));
}

static Tensor lowerInterpolation(Node &node) {
  ChannelOrder order(node);
  Tensor input = order.enter(node.floats("x"));
  size_t rank = input.rank() - 2;
  require(rank >= 1 && rank <= 3, "it needs 1 to 3 spatial dimensions");
  StringRef method =
      node.choice("interp_method", {"bilinear", "nearest", "linear", "trilinear", "bicubic"});
  bool alignsCorners = node.flag("align_corners", true),
       isShifted = node.integer("align_mode", 1) == 0;

  // Sizes in tensors override scales, which override the sizes in attributes.
  Dims counts{node.integer("out_d", 0), node.integer("out_h", 0), node.integer("out_w", 0)};
  counts.erase(counts.begin(), counts.end() - rank);
  node.ignore("scale scale_tensor out_size");
  std::vector<Number> scales;
  if (node.has("size_tensor") || node.has("out_size"))
    counts = node.integers(node.has("size_tensor") ? "size_tensor" : "out_size");
  else if (node.has("scale_tensor") || node.has("scale"))
    scales = node.numbers(node.has("scale_tensor") ? "scale_tensor" : "scale");
  if (scales.size() == 1)
    scales.assign(scales[0] > 0 ? rank : 0, Number(scales[0]));
  require(counts.size() == rank && (scales.empty() || scales.size() == rank),
          "it needs a size or a scale for each spatial dimension");

  Tensor x = method == "nearest" ? input : input.widened();
  for (int64_t dim : dimRange(2, x.rank())) {
    auto size = static_cast<double>(x.shape()[dim]);
    auto scale =
        static_cast<double>(scales.empty() ? Number(counts[dim - 2]) / size : scales[dim - 2]);
    Number wanted =
        scales.empty() ? counts[dim - 2] : Number(std::floor(static_cast<float>(size * scale)));
    require(wanted >= 1 && wanted <= 0x1p48,
            "axis " + Twine(dim) + " would have no elements, or more than 2^48");
    int64_t count = toInteger(wanted);
    if (count == x.shape()[dim] && scale == 1)
      continue;
    if (method == "nearest") {
      double ratio = count == 1      ? 0
                     : alignsCorners ? (size - 1) / static_cast<double>(count - 1)
                                     : 1 / scale;
      x = takeNearest(node, x, dim, count, static_cast<float>(ratio), alignsCorners);
      continue;
    }
    bool isCubic = method == "bicubic";
    StringRef mapping = alignsCorners          ? "align_corners"
                        : isShifted || isCubic ? "half_pixel"
                                               : "asymmetric";
    // Most kernels take a single element from the start, and not from the middle.
    if (count == 1 && (rank == 2 || node.isFromPaddle2()))
      scale = INFINITY;
    x = Resampler{isCubic ? "cubic" : "linear", mapping}.resample(node.entry.budget, x, dim, count,
                                                                  scale);
  }
  return order.leave(x.to(input.element()));
}

static Tensor lowerGridSample(Node &node) {
  GridSampler sampler{node.choice("mode", {"bilinear", "nearest"}) == "nearest" ? "nearest"
                                                                                : "linear",
                      node.choice("padding_mode", {"zeros", "border", "reflection"}),
                      node.flag("align_corners", true)};
  return sampler.sample(node.floats("x"), node.floats("grid"));
}

void addResize(Lowerings &table) {
  table["grid_sample"] = {"x grid", lowerGridSample};
  table["affine_grid"] = {"x output_shape", [](Node &node) {
                            return buildAffineGrid(node.floats("x"), node.integers("output_shape"),
                                                   node.flag("align_corners", true));
                          }};
  for (StringRef method : {"nearest", "linear", "bilinear", "trilinear", "bicubic"})
    table[method.str() + "_interp"] = {"x out_size size_tensor scale_tensor", lowerInterpolation};
}

} // namespace autopar::paddle
