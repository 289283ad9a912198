// RUN: autopar-opt %s --ap-fuse --ap-batch --ap-strip-origins | FileCheck %s

// Both sums share a launch, and so do both updates, which need their total.
// CHECK-LABEL: ap.entry @train
// CHECK:      %[[SUMS:.*]]:2 = exec.batch
// CHECK-COUNT-2: ap.reduce sum
// CHECK:      %[[TOTAL:.*]] = ap.fusion(%[[SUMS]]#0, %[[SUMS]]#1)
// CHECK:      %[[NEW:.*]]:2 = exec.batch({{.*}}%[[TOTAL]]
// CHECK-COUNT-2: ap.div
// CHECK:      ap.write @a, %[[NEW]]#0
// CHECK:      ap.write @b, %[[NEW]]#1

// A library call ends a batch.
// CHECK-LABEL: ap.entry @evaluate
// CHECK-NOT:  exec.batch
module attributes {dist.strategy = "target: 'cuda'"} {
  ap.global parameter @a : tensor<8x8xf32>
  ap.global parameter @b : tensor<3xf32>
  ap.entry @train {
    %a = ap.read @a : tensor<8x8xf32>
    %b = ap.read @b : tensor<3xf32>
    %first = ap.reduce sum %a dims [0, 1] : tensor<8x8xf32> -> tensor<f32>
    %second = ap.reduce sum %b dims [0] : tensor<3xf32> -> tensor<f32>
    %total = ap.add %first, %second : tensor<f32>
    %forA = ap.broadcast %total dims [] : tensor<f32> -> tensor<8x8xf32>
    %newA = ap.div %a, %forA : tensor<8x8xf32>
    ap.write @a, %newA : tensor<8x8xf32>
    %forB = ap.broadcast %total dims [] : tensor<f32> -> tensor<3xf32>
    %newB = ap.div %b, %forB : tensor<3xf32>
    ap.write @b, %newB : tensor<3xf32>
  }
  ap.entry @evaluate {
    %a = ap.read @a : tensor<8x8xf32>
    %b = ap.read @b : tensor<3xf32>
    %x = ap.exp %a : tensor<8x8xf32>
    %y = ap.dot "mk,kn->mn" %x, %a : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
    %z = ap.exp %b : tensor<3xf32>
    ap.output "y", %y : tensor<8x8xf32>
    ap.output "z", %z : tensor<3xf32>
  }
}
