// RUN: autopar-opt %s --ap-parallelize --ap-strip-origins | FileCheck %s

// The kinds of device have a program each, although their shapes are the same.
// CHECK: dist.program ranks [0]
// CHECK-LABEL: ap.entry @train
// A sum is exact, so both replicas keep their own.
// CHECK: %[[SUM:.*]] = ap.add {{.*}} : tensor<6xf32>
// CHECK-NEXT: ap.write @total, %[[SUM]]
// An exponential is not, so each replica supplies half of it.
// CHECK: ap.exp {{.*}} : tensor<6xf32>
// CHECK: %[[SAME:.*]] = dist.all_gather {{.*}} tensor<3xf32> -> tensor<6xf32>
// CHECK-NEXT: ap.write @grown, %[[SAME]]
// Without `sharding`, each still updates only half of the weight.
// CHECK: ap.sub {{.*}} : tensor<2x4xf32>
// CHECK: %[[NEW:.*]] = dist.all_gather {{.*}} tensor<2x4xf32> -> tensor<4x4xf32>
// CHECK: ap.write @w, %[[NEW]]
// CHECK: dist.program ranks [1]
!x = tensor<6x4xf32>
!w = tensor<4x4xf32>
!b = tensor<6xf32>
module attributes {dist.strategy = "mesh: 'dp=2' target: ['cuda', 'cpu'] optimizer {type: 'sgd'}"} {
  ap.global input @x : !x
  ap.global parameter @w : !w
  ap.global buffer @total : !b
  ap.global buffer @grown : !b
  ap.entry @train {
    %total = ap.read @total : !b
    %grown = ap.read @grown : !b
    %sum = ap.add %total, %grown : !b
    ap.write @total, %sum : !b
    %next = ap.exp %grown : !b
    ap.write @grown, %next : !b
    %x = ap.read @x : !x
    %w = ap.read @w : !w
    %y = ap.linear %x, %w : (!x, !w) -> !x
    %z = ap.tanh %y : !x
    %loss = ap.reduce sum %z dims [0, 1] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
