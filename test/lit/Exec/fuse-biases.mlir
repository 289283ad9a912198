// RUN: autopar-opt %s --split-input-file --ap-fuse | FileCheck %s

// On a GPU a matmul adds a bias along its last dimension itself, so no kernel is left.
// CHECK-LABEL: ap.entry @folded
// CHECK-NOT: ap.fusion
// CHECK: %[[Y:.*]] = ap.dot "mk,kn->mn" %{{.*}}, %{{.*}} with(
// CHECK-NEXT: ap.output "y", %[[Y]]
module attributes {dist.strategy = "target: 'cuda'"} {
  ap.global input @x : tensor<8x8xf32>
  ap.global input @bias : tensor<8xf32>
  ap.entry @folded {
    %x = ap.read @x : tensor<8x8xf32>
    %bias = ap.read @bias : tensor<8xf32>
    %0 = ap.dot "mk,kn->mn" %x, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
    %1 = ap.broadcast %bias dims [1] : tensor<8xf32> -> tensor<8x8xf32>
    %2 = ap.add %0, %1 : tensor<8x8xf32>
    ap.output "y", %2 : tensor<8x8xf32>
  }
}

// -----

// One along the rows is no bias to cuBLASLt.
// CHECK-LABEL: ap.entry @rows
// CHECK-NOT: with(
// CHECK: ap.fusion
module attributes {dist.strategy = "target: 'cuda'"} {
  ap.global input @x : tensor<8x8xf32>
  ap.global input @shift : tensor<8xf32>
  ap.entry @rows {
    %x = ap.read @x : tensor<8x8xf32>
    %shift = ap.read @shift : tensor<8xf32>
    %0 = ap.dot "mk,kn->mn" %x, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
    %1 = ap.broadcast %shift dims [0] : tensor<8xf32> -> tensor<8x8xf32>
    %2 = ap.add %0, %1 : tensor<8x8xf32>
    ap.output "y", %2 : tensor<8x8xf32>
  }
}
