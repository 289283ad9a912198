// RUN: autopar-opt %s --ap-parallelize --ap-lower --ap-strip-origins | FileCheck %s

// The f32 weight is sharded, and its copy is not.
// CHECK: ap.global parameter @w : tensor<2x4xf32>
// CHECK: ap.global frozen @w.rounded : tensor<4x4xbf16> {ap.state = #ap.state<rounded
// CHECK-LABEL: ap.entry @train
// CHECK: %[[COPY:.*]] = ap.read @w.rounded
// CHECK-NOT: dist.all_gather
// CHECK: ap.dot {{.*}}%[[COPY]]
// One kernel updates the shard and rounds it, and the all-gather moves 16 bits.
// CHECK: ap.fusion{{.*}} -> (tensor<2x4xf32>, tensor<2x4xbf16>)
// CHECK: dist.all_gather {{.*}} -> tensor<4x4xbf16>
// CHECK: ap.write @w.rounded
// CHECK-LABEL: ap.entry @evaluate
// CHECK-NOT: ap.read @w {{[{:]}}
// CHECK-LABEL: ap.entry @round
// CHECK: ap.read @w {{[{:]}}
// CHECK: ap.write @w.rounded
!x = tensor<6x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.strategy =
    "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {stage: 1} amp {level: 'O2'}"} {
  ap.global input @x : !x
  ap.global parameter @w : !w
  ap.entry @train {
    %x = ap.read @x : !x
    %w = ap.read @w : !w
    %y = ap.linear %x, %w : (!x, !w) -> !x
    %z = ap.tanh %y : !x
    %loss = ap.reduce sum %z dims [0, 1] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
