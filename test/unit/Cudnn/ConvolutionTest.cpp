#include "RealCudnn.h"
#include "Runtime/Device/Cuda/Cudnn/ConvolutionGraph.h"
#include "llvm/Support/FormatVariadic.h"

#include <algorithm>

namespace autopar::test {
namespace {

struct Layer {
  int64_t channels, filters, size, window, stride, padding, groups = 1;
  size_t rank = 2;
};

/// From ResNet, ViT, ConvNeXt, MobileNet, ResNeXt, LeNet, a U-Net, a segmentation head, Whisper
/// and a model of videos.
const std::vector<Layer> layers = {{3, 64, 224, 7, 2, 3},
                                   {64, 64, 56, 3, 1, 1},
                                   {64, 256, 56, 1, 1, 0},
                                   {128, 128, 56, 3, 2, 1},
                                   {512, 512, 7, 3, 1, 1},
                                   {1024, 2048, 14, 1, 2, 0},
                                   {3, 768, 224, 16, 16, 0},
                                   {3, 1024, 224, 14, 14, 0},
                                   {3, 96, 224, 4, 4, 0},
                                   {96, 96, 56, 7, 1, 3, 96},
                                   {3, 32, 224, 3, 2, 1},
                                   {128, 128, 56, 3, 1, 1, 32},
                                   {1, 6, 28, 5, 1, 2},
                                   {4, 320, 64, 3, 1, 1},
                                   {320, 4, 64, 3, 1, 1},
                                   {64, 21, 128, 1, 1, 0},
                                   {30, 50, 33, 3, 1, 1},
                                   {80, 384, 3000, 3, 1, 1, 1, 1},
                                   {384, 384, 3000, 3, 2, 1, 1, 1},
                                   {3, 64, 32, 3, 1, 1, 1, 3},
                                   {64, 64, 16, 3, 1, 1, 1, 3}};

/// The input is trained too, so that all three parts are computed.
std::string printConvolution(const Layer &layer, int64_t batch, const std::string &element) {
  auto printShape = [&](std::vector<int64_t> shape, int64_t size, const std::string &type) {
    shape.insert(shape.end(), layer.rank, size);
    return printType(shape, type);
  };
  auto repeat = [&](int64_t number) {
    std::string text = "array<i64: " + std::to_string(number);
    for (size_t dim = 1; dim < layer.rank; ++dim)
      text += ", " + std::to_string(number);
    return text + ">";
  };
  int64_t outputs = (layer.size + 2 * layer.padding - layer.window) / layer.stride + 1;
  return llvm::formatv(
      R"(
    ap.global parameter @x : {0}
    ap.global parameter @w : {1}
    ap.entry @train {{
      %x = ap.read @x : {0}
      %w = ap.read @w : {1}
      %y = ap.conv %x, %w {{strides = {4}, padding = {5}, dilations = {6}, groups = {7}}
          : ({0}, {1}) -> {2}
      %wide = ap.convert %y : {2} -> {3}
      %squares = ap.mul %wide, %wide : {3}
      %loss = ap.reduce sum %squares dims [{8}] : {3} -> tensor<f32>
      ap.output "loss", %loss : tensor<f32>
    })",
      printShape({batch, layer.channels}, layer.size, element),
      printShape({layer.filters, layer.channels / layer.groups}, layer.window, element),
      printShape({batch, layer.filters}, outputs, element),
      printShape({batch, layer.filters}, outputs, "f32"), repeat(layer.stride),
      repeat(layer.padding), repeat(1), layer.groups,
      std::string("0, 1, 2, 3, 4").substr(0, 3 * layer.rank + 4));
}

TEST_P(RealCudnn, HasAnEngineForEachConvolutionAndRoomForTensorCores) {
  auto check = [&](const Layer &layer, int64_t batch, const char *element, const char *options) {
    std::string program = printConvolution(layer, batch, element);
    SCOPED_TRACE(program + options);
    std::vector<proto::LibraryCall> calls = compileCalls(program, options);
    EXPECT_GE(calls.size(), 3U);
    for (const proto::LibraryCall &call : calls) {
      SCOPED_TRACE("part " + std::to_string(call.parameters(0)));
      cudnn::Graph graph(library.value());
      cudnn::addConvolution(graph, call);
      std::vector<Engine> engines = findEngines(graph, call);
      auto chosen = std::ranges::find_if(engines, &Engine::fits);
      ASSERT_NE(chosen, engines.end());
      if (!engines.front().usesTensorCores)
        continue;
      // The best engines for a depthwise convolution in TF32 pad each single channel to four.
      if (layer.groups == layer.channels && layer.groups > 1 && call.tf32())
        chosen =
            std::ranges::find_if(engines, [](Engine e) { return e.fits && e.usesTensorCores; });
      EXPECT_TRUE(chosen != engines.end() && chosen->usesTensorCores);
    }
  };
  for (const Layer &layer : layers) {
    for (int64_t batch : {2, 256}) {
      check(layer, batch, "bf16", "");
      check(layer, batch, "f32", R"(, "tf32": true)");
    }
    for (const char *element : {"f16", "f32", "f64"})
      check(layer, 32, element, "");
  }
}

} // namespace
} // namespace autopar::test
