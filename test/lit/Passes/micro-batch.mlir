// RUN: autopar-opt %s --split-input-file --ap-micro-batch | FileCheck %s

// Ranks split the rows first, and time splits each rank's. The input itself keeps its layout.
// CHECK-LABEL: module attributes
// CHECK-SAME: dist.mesh = #dist.mesh<"micro=4,dp=2">
// CHECK: ap.global input @x {{.*}} #dist.layout<"[8:dp]">
// CHECK: %[[X:.*]] = ap.read @x
// CHECK-NEXT: %[[ROWS:.*]] = dist.constrain %[[X]] "[8:dp+micro]"
// CHECK-NEXT: ap.output "y", %[[ROWS]]
module attributes {dist.mesh = "dp=2", dist.strategy = "micro_batches: 4"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8:dp]"}
  ap.entry @train {
    %x = ap.read @x : tensor<8xf32>
    ap.output "y", %x : tensor<8xf32>
  }
}

// -----

// The count need not divide the rows. Weights and an input of one row stay whole.
// CHECK-LABEL: module attributes
// CHECK: ap.read @x
// CHECK-NEXT: dist.constrain %{{.*}} "[4:micro, 4]"
// CHECK-NOT: dist.constrain
!t = tensor<4x4xf32>
module attributes {dist.strategy = "micro_batches: 3"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.global input @shared : tensor<1x4xf32>
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %shared = ap.read @shared : tensor<1x4xf32>
  }
}

// -----

// One micro-batch needs no axis.
// CHECK-LABEL: module attributes
// CHECK-SAME: dist.mesh = #dist.mesh<"dp=2">
// CHECK-NOT: dist.constrain
module attributes {dist.mesh = "dp=2", dist.strategy = "micro_batches: 1"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8:dp]"}
  ap.entry @train {
    %x = ap.read @x : tensor<8xf32>
    ap.output "y", %x : tensor<8xf32>
  }
}
