// The ops that read images at positions that the model computes.

#include "Import/Formulas/Sampling.h"

#include "Import/Onnx/Ops/Windows.h"

namespace autopar::onnx {

static Tensor lowerGridSample(Node &node) {
  StringRef mode = node.opset < 20 ? node.getChoice("mode", {"bilinear", "nearest", "bicubic"})
                                   : node.getChoice("mode", {"linear", "nearest", "cubic"});
  mode.consume_front("bi");
  GridSampler sampler{mode, node.getChoice("padding_mode", {"zeros", "border", "reflection"}),
                      node.getFlag("align_corners")};
  return sampler.sample(node.floats(0), node.floats(1));
}

static Tensor lowerRoiAlign(Node &node) {
  bool shifts =
      node.opset >= 16 && node.getChoice("coordinate_transformation_mode",
                                         {"half_pixel", "output_half_pixel"}) == "half_pixel";
  BoxPooler pooler{{node.getInt("output_height", 1), node.getInt("output_width", 1)},
                   std::max<int64_t>(node.getInt("sampling_ratio", 0), 0),
                   node.getFloat("spatial_scale", 1),
                   shifts,
                   node.getChoice("mode", {"avg", "max"}) == "max"};
  return pooler.pool(node.floats(0), node.floats(1), node.indices(2));
}

static Tensor lowerDeformConv(Node &node) {
  Tensor x = node.floats(0), weight = node.floats(1);
  Tensor y = convolveDeformed(x, weight, node.floats(2), node.has(4) ? node.floats(4) : Tensor(),
                              getFilterWindow(node, x, weight), node.getInt("group", 1),
                              node.getInt("offset_group", 1));
  if (!node.has(3))
    return y;
  requireShape(node.floats(3), y.shape()[1], "the bias");
  return y + node.floats(3).to(y.element()).broadcast(y.shape(), 1);
}

void addSampling(Lowerings &table) {
  table["GridSample"] = lowerGridSample;
  table["AffineGrid"] = [](Node &node) {
    return buildAffineGrid(node.floats(0), node.integers(1), node.getFlag("align_corners"));
  };
  table["RoiAlign"] = lowerRoiAlign;
  table["DeformConv"] = lowerDeformConv;
}

} // namespace autopar::onnx
