// RUN: autopar-opt %s --split-input-file --ap-backward --ap-recompute | FileCheck %s

// The backward pass computes a module's inner value again from its input, behind a barrier.
// CHECK-LABEL: module attributes
// CHECK: %[[W:.*]] = ap.read @w
// CHECK: ap.output "loss"
// CHECK: %[[INPUT:.*]] = ap.after %[[W]]
// CHECK-NEXT: %[[INNER:.*]] = ap.sin %[[INPUT]]
// CHECK-NEXT: ap.cos %[[INNER]]
// CHECK-NOT: ap.sin
!t = tensor<4x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {modules: 'block'}"} {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %y0 = ap.sin %w : !t loc("block")
    %y = ap.sin %y0 : !t loc("block")
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Each module that matches is a segment of its own, and what passes between them is kept.
// CHECK-LABEL: module attributes
// CHECK: %[[W:.*]] = ap.read @w
// CHECK-NEXT: ap.sin
// CHECK-NEXT: %[[BETWEEN:.*]] = ap.sin
// CHECK: ap.after %[[BETWEEN]]
// CHECK: ap.after %[[W]]
!t = tensor<4x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {modules: 'h.*'}"} {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %a0 = ap.sin %w : !t loc("h.0.mlp")
    %a = ap.sin %a0 : !t loc("h.0.mlp")
    %b0 = ap.sin %a : !t loc("h.1.mlp")
    %b = ap.sin %b0 : !t loc("h.1.mlp")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// All that lies before a checkpoint is one segment, and nothing after the last is recomputed.
// CHECK-LABEL: module attributes
// CHECK: %[[W:.*]] = ap.read @w
// CHECK-NOT: ap.after
// CHECK: ap.after %[[W]]
// CHECK-NEXT: ap.sin
// CHECK-NEXT: ap.sin
// CHECK-NEXT: ap.sin
// CHECK-NOT: ap.after
!t = tensor<4x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {checkpoints: 'second'}"} {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %a0 = ap.sin %w : !t loc("first")
    %a = ap.sin %a0 : !t loc("first")
    %b0 = ap.sin %a : !t loc("second")
    %b = ap.sin %b0 : !t loc("second")
    %c0 = ap.sin %b : !t loc("third")
    %c = ap.sin %c0 : !t loc("third")
    %loss = ap.reduce sum %c dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A write is not repeated, and does not make its value one that is kept.
// CHECK-LABEL: module attributes
// CHECK: ap.write @seen
// CHECK-NOT: ap.write
// CHECK: ap.after
// CHECK-NEXT: ap.sin
// CHECK-NOT: ap.write
!t = tensor<4x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {modules: 'block'}"} {
  ap.global parameter @w : !t
  ap.global buffer @seen : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %y0 = ap.sin %w : !t loc("block")
    %y = ap.sin %y0 : !t loc("block")
    ap.write @seen, %y0 : !t loc("block")
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A segment that spans a pipeline's cut is divided there: the later chunk starts from the value
// that it received, and does not repeat the earlier one's work.
// CHECK-LABEL: module attributes
// CHECK: %[[W:.*]] = ap.read @w
// CHECK-NEXT: ap.sin
// CHECK-NEXT: %[[CROSSING:.*]] = ap.sin
// CHECK: %[[RECEIVED:.*]] = ap.after %[[CROSSING]]
// CHECK-NEXT: ap.sin %[[RECEIVED]]
// CHECK: ap.after %[[W]]
!t = tensor<4x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {modules: 'block'}"} {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %a0 = ap.sin %w {ap.origin = #ap.origin<forward, module = "block", chunk = 0>} : !t
    %a = ap.sin %a0 {ap.origin = #ap.origin<forward, module = "block", chunk = 0>} : !t
    %b0 = ap.sin %a {ap.origin = #ap.origin<forward, module = "block", chunk = 1>} : !t
    %b = ap.sin %b0 {ap.origin = #ap.origin<forward, module = "block", chunk = 1>} : !t
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
