// RUN: autopar-opt %s --ap-parallelize | FileCheck %s

// Layers that work on a sum over the batch lie outside the loop, and are on their stages all the same.
// CHECK: dist.program ranks [0]
// CHECK-DAG: @u : tensor<4x4xf32> {{.*}} stages(0)"
// CHECK-DAG: @v : tensor<0xf32> {{.*}} stages(1)"
!t = tensor<4x4xf32>
module attributes {dist.strategy = "mesh: 'pp=2' micro_batches: 3 optimizer {type: 'sgd'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %sum = ap.reduce sum %x dims [0] : !t -> tensor<4xf32>
    %pooled = ap.broadcast %sum dims [1] : tensor<4xf32> -> !t
    %a = ap.dot "mk,kn->mn" %pooled, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
