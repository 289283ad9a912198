// RUN: autopar-opt %s --split-input-file --ap-fuse | FileCheck %s \
// RUN:   --implicit-check-not=ap.fusion

// A chain of elementwise ops, with its broadcasts and its reduction, is one kernel.
// CHECK: %[[Y:.*]] = ap.fusion({{.*}}) -> tensor<8xf32> {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: ap.broadcast
// CHECK-NEXT: ap.add
// CHECK-NEXT: ap.tanh
// CHECK-NEXT: ap.reduce sum
// CHECK: ap.output "y", %[[Y]]
ap.global input @x : tensor<8x64xf32>
ap.global input @bias : tensor<64xf32>
ap.entry @train {
  %x = ap.read @x : tensor<8x64xf32>
  %bias = ap.read @bias : tensor<64xf32>
  %0 = ap.broadcast %bias dims [1] : tensor<64xf32> -> tensor<8x64xf32>
  %1 = ap.add %x, %0 : tensor<8x64xf32>
  %2 = ap.tanh %1 : tensor<8x64xf32>
  %3 = ap.reduce sum %2 dims [1] : tensor<8x64xf32> -> tensor<8xf32>
  ap.output "y", %3 : tensor<8xf32>
}

// -----

// A normalisation is one kernel that makes two passes over each row.
// CHECK: ap.fusion(%{{.*}}) rows 1 stages [0, 1]
ap.global input @x : tensor<8x256xf32>
ap.entry @train {
  %x = ap.read @x : tensor<8x256xf32>
  %0 = ap.reduce sum %x dims [1] : tensor<8x256xf32> -> tensor<8xf32>
  %1 = ap.broadcast %0 dims [0] : tensor<8xf32> -> tensor<8x256xf32>
  %2 = ap.div %x, %1 : tensor<8x256xf32>
  ap.output "y", %2 : tensor<8x256xf32>
}

// -----

// Results that read the same tensor share a kernel.
// CHECK: ap.fusion(%{{.*}}) rows 0 stages [0, 0]
ap.global input @x : tensor<64xf32>
ap.entry @train {
  %x = ap.read @x : tensor<64xf32>
  %0 = ap.exp %x : tensor<64xf32>
  %1 = ap.neg %x : tensor<64xf32>
  ap.output "a", %0 : tensor<64xf32>
  ap.output "b", %1 : tensor<64xf32>
}

// -----

// A product reads a slice of a transpose through strides, with no kernel.
// CHECK: ap.transpose
// CHECK-NEXT: ap.slice
// CHECK-NEXT: ap.dot
ap.global input @x : tensor<8x8xf32>
ap.entry @train {
  %x = ap.read @x : tensor<8x8xf32>
  %0 = ap.transpose %x dims [1, 0] : tensor<8x8xf32> -> tensor<8x8xf32>
  %1 = ap.slice %0 dim 0 start 2 : tensor<8x8xf32> -> tensor<4x8xf32>
  %2 = ap.dot "mk,kn->mn" %1, %x : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
  ap.output "y", %2 : tensor<4x8xf32>
}

// -----

// A cheap value is recomputed on each side of a product, and a costly one is stored.
// CHECK: ap.fusion
// CHECK-DAG: ap.abs
// CHECK-DAG: ap.pow
// CHECK: ap.dot
// CHECK: ap.fusion
// CHECK-NOT: ap.pow
// CHECK: ap.abs
// CHECK-NOT: ap.pow
// CHECK: ap.output
!x = tensor<8x8xf32>
ap.global input @x : !x
ap.entry @train {
  %x = ap.read @x : !x
  %cheap = ap.abs %x : !x
  %costly = ap.pow %x, %x : !x
  %0 = ap.add %cheap, %costly : !x
  %1 = ap.dot "mk,kn->mn" %0, %x : (!x, !x) -> !x
  %2 = ap.mul %1, %cheap : !x
  %3 = ap.mul %2, %costly : !x
  ap.output "y", %3 : !x
}

// -----

// A collective separates kernels.
// CHECK: %[[LOCAL:.*]] = ap.fusion
// CHECK: %[[TOTAL:.*]] = dist.all_reduce %[[LOCAL]]
// CHECK: ap.fusion(%[[TOTAL]])
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.global input @x : tensor<4xf32> {dist.layout = "[8:dp]"}
    ap.entry @train {
      %x = ap.read @x : tensor<4xf32>
      %0 = ap.reduce sum %x dims [0] : tensor<4xf32> -> tensor<f32>
      %1 = dist.all_reduce %0 <"[] partial(dp)" -> "[]"> : tensor<f32> -> tensor<f32>
      %2 = ap.sqrt %1 : tensor<f32>
      ap.output "y", %2 : tensor<f32>
    }
  }
}

// -----

// Each task of a chunk has its own kernel, although both read the same input.
// CHECK: ap.fusion
// CHECK: ap.add
// CHECK: dist.suspend
// CHECK-NEXT: ap.fusion
// CHECK: ap.mul
!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  dist.program ranks [1] {
    ap.global input @x : !t {dist.layout = "[4]"}
    ap.entry @train {
      %x = ap.read @x : !t
      %sums:2 = dist.repeat 2 from 0 inputs(%x : !t) totals(%x, %x : !t, !t)
          attributes {chunk = 1} {
      ^bb0(%a: !t, %first: !t, %second: !t):
        %sum = ap.add %first, %a : !t
        dist.suspend
        %product = ap.mul %second, %a : !t
        ap.yield %sum, %product : !t, !t
      }
      ap.output "first", %sums#0 : !t
      ap.output "second", %sums#1 : !t
    }
  }
}

// -----

// A receive stays in its place, and its user does not join a kernel before it.
// CHECK: ap.fusion
// CHECK: ap.add
// CHECK: %[[RECEIVED:.*]] = dist.receive
// CHECK-NEXT: ap.fusion({{.*}}%[[RECEIVED]]
// CHECK: ap.mul
!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  dist.program ranks [1] {
    ap.global input @x : !t {dist.layout = "[4]"}
    ap.entry @train {
      %x = ap.read @x : !t
      %sums:2 = dist.repeat 2 from 0 inputs(%x : !t) totals(%x, %x : !t, !t)
          attributes {chunk = 1} {
      ^bb0(%a: !t, %first: !t, %second: !t):
        %sum = ap.add %first, %a : !t
        %b = dist.receive 0 <"[4] stages(0)" -> "[4] stages(1)"> : !t
        %product = ap.mul %a, %b : !t
        ap.yield %sum, %product : !t, !t
      }
      ap.output "first", %sums#0 : !t
      ap.output "second", %sums#1 : !t
    }
  }
}
