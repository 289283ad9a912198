// RUN: autopar-opt %s --split-input-file --ap-parallelize --ap-fuse | FileCheck %s

// Four heads share one key head. The attention reads it once, and its gradient sums over the four.
// CHECK-LABEL: ap.entry @train
// CHECK: ap.attention {{.*}} : (tensor<2x8x4x3xf32>, tensor<2x8x1x3xf32>, tensor<2x8x1x3xf32>
// CHECK: ap.attention_grad {{.*}} -> (tensor<2x8x4x3xf32>, tensor<2x8x1x3xf32>, tensor<2x8x1x3xf32>)
module attributes {dist.strategy = "optimizer {type: 'sgd'}"} {
  ap.global input @q : tensor<2x4x8x3xf32>
  ap.global parameter @k : tensor<2x1x8x3xf32>
  ap.global parameter @v : tensor<2x1x8x3xf32>
  ap.entry @train {
    %q = ap.read @q : tensor<2x4x8x3xf32>
    %k = ap.read @k : tensor<2x1x8x3xf32>
    %v = ap.read @v : tensor<2x1x8x3xf32>
    %y = ap.sdpa %q, %k, %v {causal}
        : (tensor<2x4x8x3xf32>, tensor<2x1x8x3xf32>, tensor<2x1x8x3xf32>) -> tensor<2x4x8x3xf32>
    %loss = ap.reduce sum %y dims [0, 1, 2, 3] : tensor<2x4x8x3xf32> -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// The matmul of a weight's gradient adds to the loop's f32 total itself.
// CHECK-LABEL: ap.entry @train
// CHECK: dist.repeat
// CHECK: ap.dot "mk,mn->kn" %{{.*}}, %{{.*}} with(%arg{{.*}}xbf16>, tensor<4x3xf32>) -> tensor<4x3xf32>
module attributes {dist.strategy = "micro_batches: 2 amp {} optimizer {type: 'sgd'}"} {
  ap.global input @x : tensor<8x4xf32>
  ap.global parameter @w : tensor<4x3xf32>
  ap.entry @train {
    %x = ap.read @x : tensor<8x4xf32>
    %w = ap.read @w : tensor<4x3xf32>
    %y = ap.dot "mk,kn->mn" %x, %w : (tensor<8x4xf32>, tensor<4x3xf32>) -> tensor<8x3xf32>
    %loss = ap.reduce sum %y dims [0, 1] : tensor<8x3xf32> -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
