#ifndef AUTOPAR_TEST_UNIT_COMPILER_MLP_H
#define AUTOPAR_TEST_UNIT_COMPILER_MLP_H

namespace autopar::test {

/// Two matmuls, a mask by position, and attention.
constexpr const char *mlp = R"(
ap.global input @x : tensor<4x8xf32>
ap.global parameter @up : tensor<8x12xf32>
ap.global parameter @down : tensor<12x8xf32>
ap.entry @train {
  %x = ap.read @x : tensor<4x8xf32>
  %up = ap.read @up : tensor<8x12xf32>
  %down = ap.read @down : tensor<12x8xf32>
  %0 = ap.dot "mk,kn->mn" %x, %up : (tensor<4x8xf32>, tensor<8x12xf32>) -> tensor<4x12xf32> loc("up"("m.py":1:0))
  %1 = ap.iota dim 1 : tensor<4x12xi64> loc("shift"("m.py":2:0))
  %2 = ap.convert %1 : tensor<4x12xi64> -> tensor<4x12xf32> loc("shift"("m.py":2:0))
  %3 = ap.add %0, %2 : tensor<4x12xf32> loc("shift"("m.py":2:0))
  %4 = ap.sin %3 : tensor<4x12xf32> loc("sin"("m.py":3:0))
  %5 = ap.dot "mk,kn->mn" %4, %down : (tensor<4x12xf32>, tensor<12x8xf32>) -> tensor<4x8xf32> loc("down"("m.py":4:0))
  %6 = ap.reshape %5 : tensor<4x8xf32> -> tensor<4x1x4x2xf32> loc("attend"("m.py":5:0))
  %7 = ap.sdpa %6, %6, %6 {scale = 0.5} : (tensor<4x1x4x2xf32>, tensor<4x1x4x2xf32>, tensor<4x1x4x2xf32>) -> tensor<4x1x4x2xf32> loc("attend"("m.py":5:0))
  %8 = ap.reduce sum %7 dims [0, 1, 2, 3] : tensor<4x1x4x2xf32> -> tensor<f32> loc("loss"("m.py":6:0))
  ap.output "loss", %8 : tensor<f32>
})";

} // namespace autopar::test

#endif // AUTOPAR_TEST_UNIT_COMPILER_MLP_H
