// RUN: autopar-opt %s --split-input-file --ap-factorize --ap-complete --ap-sequence \
// RUN:   --ap-backward --ap-regather | FileCheck %s --implicit-check-not=ap.after

// The gradients of both weights need the gathered input. They share a second gather, so only the
// rank's part is kept.
// CHECK-LABEL: module attributes
// CHECK: %[[PART:.*]] = ap.tanh
// CHECK: ap.output "loss"
// CHECK: %[[KEPT:.*]] = ap.after %[[PART]]
// CHECK-NEXT: %[[WHOLE:.*]] = dist.constrain %[[KEPT]] "[2, 8, 4]"
// CHECK-COUNT-2: ap.dot "bsk,bsn->kn" %[[WHOLE]],
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "tp=2",
    dist.strategy = "mesh: 'tp=2' sequence_parallel: true optimizer {type: 'sgd'}"} {
  ap.global input @x : !x
  ap.global parameter @row : !w {dist.axes = "tp,_"}
  ap.global parameter @up : !w {dist.axes = "_,tp"}
  ap.global parameter @gate : !w {dist.axes = "_,tp"}
  ap.entry @train {
    %x = ap.read @x : !x
    %row = ap.read @row : !w
    %up = ap.read @up : !w
    %gate = ap.read @gate : !w
    %a = ap.dot "bsk,kn->bsn" %x, %row : (!x, !w) -> !x
    %h = ap.tanh %a : !x
    %u = ap.dot "bsk,kn->bsn" %h, %up : (!x, !w) -> !x
    %g = ap.dot "bsk,kn->bsn" %h, %gate : (!x, !w) -> !x
    %y = ap.mul %u, %g : !x
    %loss = ap.reduce sum %y dims [0, 1, 2] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A frozen weight has no gradient, so nothing is gathered again.
// CHECK-LABEL: module attributes
// CHECK: %[[PART:.*]] = ap.tanh
// CHECK-NEXT: dist.constrain %[[PART]] "[2, 8, 4]"
// CHECK: ap.gradient @row
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "tp=2",
    dist.strategy = "mesh: 'tp=2' sequence_parallel: true optimizer {type: 'sgd'}"} {
  ap.global input @x : !x
  ap.global parameter @row : !w {dist.axes = "tp,_"}
  ap.global frozen @up : !w {dist.axes = "_,tp"}
  ap.entry @train {
    %x = ap.read @x : !x
    %row = ap.read @row : !w
    %up = ap.read @up : !w
    %a = ap.dot "bsk,kn->bsn" %x, %row : (!x, !w) -> !x
    %h = ap.tanh %a : !x
    %y = ap.dot "bsk,kn->bsn" %h, %up : (!x, !w) -> !x
    %loss = ap.reduce sum %y dims [0, 1, 2] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Under context parallelism the keys are gathered again, and so is the view of them repeated.
// CHECK-LABEL: module attributes
// CHECK: %[[PART:.*]] = ap.dot
// CHECK: ap.output "loss"
// CHECK: %[[KEPT:.*]] = ap.after %[[PART]]
// CHECK-NEXT: %[[WHOLE:.*]] = dist.constrain %[[KEPT]] "[1, 8, 4]"
// CHECK-NEXT: %[[KEYS:.*]] = ap.broadcast %[[WHOLE]]
// CHECK: ap.attention_grad %{{[0-9]+}}, %[[KEYS]],
!q = tensor<1x8x2x4xf32>
!x = tensor<1x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "sep=2", dist.strategy = "mesh: 'sep=2' optimizer {type: 'sgd'}"} {
  ap.global input @q : !q {dist.axes = "_,sep,_,_"}
  ap.global input @x : !x {dist.axes = "_,sep,_"}
  ap.global parameter @w : !w
  ap.entry @train {
    %q = ap.read @q : !q
    %x = ap.read @x : !x
    %w = ap.read @w : !w
    %a = ap.dot "bsk,kn->bsn" %x, %w : (!x, !w) -> !x
    %k = ap.broadcast %a dims [0, 1, 3] : !x -> !q
    %y, %lse = ap.attention %q, %k, %q mask() dims [] {keep_scale = 1.0, scale = 0.5}
        : (!q, !q, !q) -> (!q, tensor<1x2x8xf32>) {
      %true = ap.constant dense<true> : tensor<i1>
      ap.yield %true, %true : tensor<i1>, tensor<i1>
    }
    %loss = ap.reduce sum %y dims [0, 1, 2, 3] : !q -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
