#include "DeviceHarness.h"
#include "autopar/Core/Executable.h"

#include <cmath>

namespace autopar::test {
namespace {

/// Square images and windows.
struct ConvolutionCase {
  int64_t side, window, stride, padding, channels, filters, groups = 1;
};

class ConvolutionTest : public testing::TestWithParam<proto::DType> {
protected:
  /// Computes each of the three tensors from the other two.
  static void check(const ConvolutionCase &c) {
    int64_t batch = 2, windows = (c.side + 2 * c.padding - c.window) / c.stride + 1;
    std::array<Shape, 3> shapes{{{batch, c.side, c.side, c.groups, c.channels},
                                 {c.groups, c.filters, c.window, c.window, c.channels},
                                 {batch, windows, windows, c.groups, c.filters}}};
    for (int result = 0; result < 3; ++result) {
      SCOPED_TRACE(testing::PrintToString(std::tuple(shapes, result)));
      DeviceHarness harness(GetParam(), 2);
      proto::Instruction instruction;
      proto::LibraryCall &call = *instruction.mutable_library();
      call.set_routine("convolve");
      for (int64_t parameter : Shape{result, c.stride, c.stride, c.padding, c.padding, 1, 1})
        call.add_parameters(parameter);
      std::array<proto::View, 3> views;
      for (int part = 0; part < 3; ++part) {
        views[part] = part == result ? harness.makeView(shapes[part], {0, 1, 2, 3, 4})
                                     : harness.makeRandomView(shapes[part], {0, 1, 2, 3, 4});
        auto &operand = part == result ? *call.add_outputs() : *call.add_inputs();
        operand.set_dtype(GetParam());
        operand.mutable_shape()->Assign(shapes[part].begin(), shapes[part].end());
        *operand.mutable_view() = views[part];
      }
      harness.run(instruction);
      for (int sample = 0; sample < 24; ++sample) {
        Shape at;
        for (int64_t size : shapes[result])
          at.push_back(sample == 0 ? size - 1 : static_cast<int64_t>(harness.random() % size));
        checkElement(c, harness, views, shapes[2], result, at);
      }
    }
  }

private:
  static void checkElement(const ConvolutionCase &c, const DeviceHarness &harness,
                           const std::array<proto::View, 3> &views, const Shape &output, int result,
                           const Shape &at) {
    auto get = [&](int part, const Shape &i) {
      return harness.get(views[part], {i[0], i[1], i[2], i[3], i[4]});
    };
    // The sum runs over what the result's index leaves open.
    int64_t group = at[result == 1 ? 0 : 3], taps = c.window * c.window;
    int64_t count = result == 1 ? output[0] * output[1] * output[2]
                                : taps * (result == 0 ? c.filters : c.channels);
    double expected = 0;
    for (int64_t term = 0; term < count; ++term) {
      Shape x = at, w = at, y = at;
      int64_t down = term / c.window % c.window, across = term % c.window;
      if (result == 0) {
        w = {group, term / taps, down, across, at[4]};
        y = {at[0], (at[1] + c.padding - down) / c.stride, (at[2] + c.padding - across) / c.stride,
             group, w[1]};
      } else if (result == 1) {
        y = {term / (output[1] * output[2]), term / output[2] % output[1], term % output[2], group,
             at[1]};
      } else {
        w = {group, at[4], down, across, term / taps};
      }
      x = {y[0], y[1] * c.stride + w[2] - c.padding, y[2] * c.stride + w[3] - c.padding, group,
           w[4]};
      if (std::min({x[1], x[2], y[1], y[2]}) >= 0 && std::max(x[1], x[2]) < c.side &&
          std::max(y[1], y[2]) < output[1] && (result != 0 || x == at))
        expected += (result == 0 ? 1 : get(0, x)) * (result == 1 ? 1 : get(1, w)) *
                    (result == 2 ? 1 : get(2, y));
    }
    double sumError = std::min(harness.getEpsilon(), 0x1p-23) * 4 * static_cast<double>(count);
    ASSERT_NEAR(get(result, at), expected,
                sumError + harness.getEpsilon() * std::abs(expected) / 2);
  }
};

TEST_P(ConvolutionTest, ComputesTheLayersOfAResidualNetwork) {
  check({.side = 16, .window = 7, .stride = 2, .padding = 3, .channels = 3, .filters = 32});
  check({.side = 21, .window = 3, .stride = 1, .padding = 1, .channels = 32, .filters = 35});
  check({.side = 8, .window = 3, .stride = 2, .padding = 1, .channels = 32, .filters = 16});
  check({.side = 8, .window = 1, .stride = 2, .padding = 0, .channels = 32, .filters = 16});
}

TEST_P(ConvolutionTest, HandlesGroupsAndOddChannels) {
  check({.side = 7,
         .window = 3,
         .stride = 1,
         .padding = 1,
         .channels = 1,
         .filters = 1,
         .groups = 19});
  check({.side = 7,
         .window = 2,
         .stride = 1,
         .padding = 0,
         .channels = 5,
         .filters = 3,
         .groups = 2});
  check({.side = 32, .window = 1, .stride = 2, .padding = 0, .channels = 3, .filters = 8});
}

INSTANTIATE_TEST_SUITE_P(, ConvolutionTest, testing::Values(proto::F32, proto::F64, proto::BF16),
                         [](const auto &info) { return std::string(getName(info.param)); });

} // namespace
} // namespace autopar::test
