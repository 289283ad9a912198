// RUN: autopar-opt %s --split-input-file --ap-micro-batch --ap-complete --ap-reshard \
// RUN:   --ap-outline | FileCheck %s

// Work on the rows is in the loop, which ends with their sum. Work on the weights alone comes
// before it, and work on the sum after it.
// CHECK-LABEL: module attributes
// CHECK: ap.exp %{{.*}} {dist.sharding
// CHECK-NEXT: dist.slice {{.*}}dist.loop = 0
// CHECK-NEXT: ap.dot {{.*}}dist.loop = 0
// CHECK-NEXT: ap.reduce sum {{.*}}dist.loop = 0
// CHECK-NEXT: dist.all_reduce %{{.*}} <"[] partial(micro)" -> "[]"> {dist.loop = 0
// CHECK-NEXT: ap.sqrt %{{.*}} {dist.sharding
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
// CHECK: dist.all_reduce {{.*}}dist.loop = 0
// CHECK: ap.dot {{.*}}dist.loop = 1
// CHECK-NOT: ap.dot
// CHECK: dist.all_reduce {{.*}}dist.loop = 1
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
// CHECK: ap.after {{.*}}dist.loop = 0
// CHECK-NEXT: ap.exp {{.*}}dist.loop = 0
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
