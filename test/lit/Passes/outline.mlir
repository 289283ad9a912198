// RUN: autopar-opt %s --split-input-file --ap-micro-batch --ap-complete --ap-reshard \
// RUN:   --ap-outline | FileCheck %s

// Work on the rows is in the loop, which ends with their sum. Work on the weights alone comes
// before it, and work on the sum after it.
// CHECK-LABEL: module attributes
// CHECK: = ap.exp
// CHECK-NEXT: %[[SUM:.*]] = dist.loop
// CHECK-NEXT:   dist.slice
// CHECK-NEXT:   = ap.dot
// CHECK-NEXT:   = ap.reduce sum
// CHECK-NEXT:   %[[TOTAL:.*]] = dist.all_reduce %{{.*}} <"[] partial(micro)" -> "[]">
// CHECK-NEXT:   ap.yield %[[TOTAL]]
// CHECK-NEXT: }
// CHECK-NEXT: = ap.sqrt %[[SUM]]
!t = tensor<4x4xf32>
module attributes {dist.strategy = "micro_batches: 2"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %e = ap.exp %w : !t
    %h = ap.dot "mk,kn->mn" %x, %e : (!t, !t) -> !t
    %sum = ap.reduce sum %h dims [0, 1] : !t -> tensor<f32>
    %root = ap.sqrt %sum : tensor<f32>
    ap.output "loss", %root : tensor<f32>
  }
}

// -----

// A batch-wide value that depends on the inputs alone gets a loop first. The model runs once.
// CHECK-LABEL: module attributes
// CHECK-NOT: ap.dot
// CHECK: dist.loop
// CHECK-NOT:   ap.{{dot|yield}}
// CHECK:   dist.all_reduce
// CHECK-NEXT:   ap.yield
// CHECK-NOT: ap.dot
// CHECK: dist.loop
// CHECK-NOT:   ap.yield
// CHECK:   = ap.dot
// CHECK-NOT:   ap.{{dot|yield}}
// CHECK:   dist.all_reduce
// CHECK-NEXT:   ap.yield
!t = tensor<4x4xf32>
module attributes {dist.strategy = "micro_batches: 2"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %total = ap.reduce sum %x dims [0] : !t -> tensor<4xf32>
    %spread = ap.broadcast %total dims [1] : tensor<4xf32> -> !t
    %y = ap.sub %h, %spread : !t
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// What reads through a barrier is not hoisted.
// CHECK-LABEL: module attributes
// CHECK: dist.loop
// CHECK-NOT:   ap.yield
// CHECK:   = ap.after
// CHECK-NEXT:   = ap.exp
!t = tensor<4x4xf32>
module attributes {dist.strategy = "micro_batches: 2"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %again = ap.after %w : !t
    %e = ap.exp %again : !t
    %h = ap.dot "mk,kn->mn" %x, %e : (!t, !t) -> !t
    %loss = ap.reduce sum %h dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
