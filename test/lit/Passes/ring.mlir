// RUN: autopar-opt %s --split-input-file --ap-parallelize --ap-strip-origins | FileCheck %s \
// RUN:   --implicit-check-not=dist.all_gather --implicit-check-not=dist.reduce_scatter \
// RUN:   --implicit-check-not=dist.permute
// RUN: autopar-opt %s --split-input-file --ap-parallelize --ap-lower \
// RUN:   | FileCheck %s --check-prefix=OVERLAP

// The next block is waited for only after the attention to this one.
// OVERLAP-COUNT-2: exec.start
// OVERLAP-NOT: exec.wait
// OVERLAP: ap.attention %
// OVERLAP: exec.wait

// Each step passes the next keys and values on before it attends to those that it has. They travel
// with their one head, and not with the query's two.
// CHECK-LABEL: ap.entry @train
// CHECK-COUNT-2: dist.permute %{{.*}} <"[1, 2, 1, 4]" -> "[1, 2, 1, 4]"> {dist.shift = 1
// CHECK: ap.attention %
// CHECK-COUNT-2: dist.permute
// CHECK-COUNT-2: ap.attention %
// A block's gradients follow it, from the second step on, and the last shift takes them home.
// CHECK-COUNT-2: dist.permute
// CHECK: ap.attention_grad
// CHECK-COUNT-2: dist.permute
// CHECK: ap.attention_grad
// CHECK-COUNT-2: dist.permute
// CHECK: ap.attention_grad
// CHECK-COUNT-2: dist.permute
// CHECK-LABEL: ap.entry @evaluate
// CHECK-COUNT-4: dist.permute
!q = tensor<1x2x6x4xf32>
!k = tensor<1x1x6x4xf32>
module attributes {dist.mesh = "sep=3",
    dist.strategy = "mesh: 'sep=3' context_parallel: 'ring' optimizer {type: 'sgd'}"} {
  ap.global input @q : !q {dist.axes = "_,_,sep,_"}
  ap.global input @k : !k {dist.axes = "_,_,sep,_"}
  ap.global parameter @w : tensor<4x4xf32>
  ap.entry @train {
    %q = ap.read @q : !q
    %x = ap.read @k : !k
    %w = ap.read @w : tensor<4x4xf32>
    %k = ap.linear %x, %w : (!k, tensor<4x4xf32>) -> !k
    %v = ap.tanh %k : !k
    %y = ap.sdpa %q, %k, %v {causal} : (!q, !k, !k) -> !q
    %loss = ap.reduce sum %y dims [0, 1, 2, 3] : !q -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Two ranks hold 3 and 2 of 5 keys. Both blocks have 3, and a further mask input hides the padding.
// CHECK-LABEL: ap.entry @evaluate
// CHECK-COUNT-2: dist.permute %{{.*}} <"[1, 3, 1, 4]" -> "[1, 3, 1, 4]">
// CHECK-COUNT-2: ap.attention %{{.*}} mask(%
// CHECK-LABEL: ap.entry @evaluate
// CHECK-COUNT-2: dist.permute
!q = tensor<1x1x8x4xf32>
!k = tensor<1x1x5x4xf32>
module attributes {dist.mesh = "sep=2",
    dist.strategy = "mesh: 'sep=2' context_parallel: 'ring'"} {
  ap.global input @q : !q {dist.axes = "_,_,sep,_"}
  ap.global input @k : !k {dist.axes = "_,_,sep,_"}
  ap.entry @evaluate {
    %q = ap.read @q : !q
    %k = ap.read @k : !k
    %y = ap.sdpa %q, %k, %k : (!q, !k, !k) -> !q
    %loss = ap.reduce sum %y dims [0, 1, 2, 3] : !q -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
