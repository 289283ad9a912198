// RUN: not autopar-opt %s --ap-micro-batch --ap-complete --ap-reshard --ap-outline \
// RUN:   2>&1 | FileCheck %s

// A batch-wide value that depends on the weights cannot feed back into the work on each sample.
// CHECK: model.py:41:0: error: 'encoder.bn' combines the whole batch
// CHECK-SAME: micro_batches=2 would change it
// CHECK: note: needed here
// CHECK: note: set micro_batches to 1
!t = tensor<4x4xf32>
module attributes {dist.strategy = "micro_batches: 2"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %total = ap.reduce sum %h dims [0] : !t -> tensor<4xf32> loc("encoder.bn"("model.py":41:0))
    %spread = ap.broadcast %total dims [1] : tensor<4xf32> -> !t
    %y = ap.sub %h, %spread : !t
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
