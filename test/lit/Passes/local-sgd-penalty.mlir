// RUN: autopar-opt %s --ap-parallelize | FileCheck %s

// A penalty on the weights belongs to every replica alike, so no rank's gradient depends on which
// rank it is.
// CHECK: ap.entry @train
// CHECK-NOT: dist.per_rank
// CHECK: ap.then @average
!x = tensor<8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} communication {local_sgd {k_steps: 4}}"} {
  ap.global input @x : !x
  ap.global parameter @w : !w
  ap.entry @train {
    %x = ap.read @x : !x
    %w = ap.read @w : !w
    %h = ap.dot "mk,kn->mn" %x, %w : (!x, !w) -> !x
    %squares = ap.mul %w, %w : !w
    %penalty = ap.reduce sum %squares dims [0, 1] : !w -> tensor<f32>
    %fit = ap.reduce sum %h dims [0, 1] : !x -> tensor<f32>
    %loss = ap.add %fit, %penalty : tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
