// RUN: autopar-opt %s --split-input-file --ap-parallelize --verify-diagnostics | FileCheck %s

// Under `heads`, the two key-value heads travel before they are repeated for the four of the query.
// CHECK-LABEL: ap.entry @evaluate
// CHECK-DAG: dist.all_to_all %{{.*}} <"[1, 2, 6:sep, 8]" -> "[1, 2:sep, 6, 8]">
// CHECK-DAG: dist.all_to_all %{{.*}} <"[1, 6:sep, 4, 8]" -> "[1, 6, 4:sep, 8]">
// CHECK: ap.attention {{.*}} -> (tensor<1x6x2x8xf32>, tensor<1x2x6xf32>)
// CHECK: dist.all_to_all %{{.*}} <"[1, 6, 4:sep, 8]" -> "[1, 6:sep, 4, 8]">
!q = tensor<1x4x6x8xf32>
!k = tensor<1x2x6x8xf32>
module attributes {dist.mesh = "sep=2", dist.strategy = "mesh: 'sep=2' context_parallel: 'heads'"} {
  ap.global input @q : !q {dist.axes = "_,_,sep,_"}
  ap.global input @k : !k {dist.axes = "_,_,sep,_"}
  ap.entry @evaluate {
    %q = ap.read @q : !q
    %k = ap.read @k : !k
    %v = ap.tanh %k : !k
    %y = ap.sdpa %q, %k, %v : (!q, !k, !k) -> !q
    ap.output "y", %y : !q
  }
}

// -----

// CHECK-LABEL: ap.entry @evaluate
// CHECK: dist.all_gather
// CHECK: ap.attention
!q = tensor<1x1x6x8xf32>
module attributes {dist.mesh = "sep=2", dist.strategy = "mesh: 'sep=2' context_parallel: 'heads'"} {
  ap.global input @q : !q {dist.axes = "_,_,sep,_"}
  ap.entry @evaluate {
    %q = ap.read @q : !q
    // expected-warning @+1 {{'heads' cannot apply to the attention in the model: 2 ranks are too many for its 1 head}}
    %y = ap.sdpa %q, %q, %q : (!q, !q, !q) -> !q
    ap.output "y", %y : !q
  }
}

// -----

// expected-warning @+2 {{context_parallel has no effect: no scaled dot-product attention}}
// expected-warning @+1 {{no tokens are left for 1 of the 4 ranks along 'sep'}}
module attributes {dist.mesh = "sep=4", dist.strategy = "mesh: 'sep=4' context_parallel: 'ring'"} {
  ap.global input @x : tensor<1x3xf32>
  ap.entry @evaluate {
    %x = ap.read @x : tensor<1x3xf32>
    ap.output "x", %x : tensor<1x3xf32>
  }
}
