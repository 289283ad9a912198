// RUN: autopar-opt %s --ap-decompose --ap-strip-origins | FileCheck %s

// From the first convolution to the pool, the channels stay last: through a mean over all but the
// channels, an activation and a concatenation. Only weights are transposed in between.
// CHECK: %[[FIRST:.*]] = ap.convolve output {{.*}} -> tensor<2x9x1x4xf32>
// CHECK: ap.reduce sum {{.*}} dims [0, 1] : tensor<2x9x4xf32> -> tensor<4xf32>
// CHECK: ap.select {{.*}} : tensor<2x9x4xf32>
// CHECK: %[[BOTH:.*]] = ap.concat {{.*}} dim 2 : {{.*}} -> tensor<2x9x8xf32>
// CHECK: %[[WINDOWS:.*]] = ap.unfold %[[BOTH]] {{.*}} -> tensor<2x3x3x8xf32>
// CHECK: %[[SUMS:.*]] = ap.reduce sum %[[WINDOWS]] dims [2]
// CHECK: ap.transpose %[[SUMS]] dims [0, 2, 1]
ap.global input @x : tensor<2x3x9xf32>
ap.global parameter @w : tensor<4x3x5xf32>
ap.entry @train {
  %x = ap.read @x : tensor<2x3x9xf32>
  %w = ap.read @w : tensor<4x3x5xf32>
  %y = ap.conv %x, %w {strides = array<i64: 1>, padding = array<i64: 2>, dilations = array<i64: 1>}
      : (tensor<2x3x9xf32>, tensor<4x3x5xf32>) -> tensor<2x4x9xf32>
  %total = ap.reduce sum %y dims [0, 2] : tensor<2x4x9xf32> -> tensor<4xf32>
  %spread = ap.broadcast %total dims [1] : tensor<4xf32> -> tensor<2x4x9xf32>
  %centred = ap.sub %y, %spread : tensor<2x4x9xf32>
  %active = ap.relu %centred : tensor<2x4x9xf32>
  %both = ap.concat %active, %y dim 1 : (tensor<2x4x9xf32>, tensor<2x4x9xf32>) -> tensor<2x8x9xf32>
  %z = ap.pool sum %both {window = array<i64: 3>, strides = array<i64: 3>, padding = array<i64: 0>,
                          dilations = array<i64: 1>} : (tensor<2x8x9xf32>) -> tensor<2x8x3xf32>
  ap.output "z", %z : tensor<2x8x3xf32>
}
