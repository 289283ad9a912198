// RUN: autopar-opt %s --ap-place --ap-strip-origins | FileCheck %s

// The loop may be the last thing in its entry.
// CHECK: dist.loop {
// CHECK-NEXT:   dist.task forward 1 {
// CHECK-NEXT:     dist.unreduce
// CHECK-NEXT:     dist.all_reduce {{.*}} -> "[4] stages(1)">
// CHECK-NEXT:     ap.yield
// CHECK-NEXT:   }
// CHECK-NEXT:   ap.yield
// CHECK-NEXT: }
// CHECK-NEXT: }
!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t {dist.layout = "[4]"}
  ap.entry @evaluate {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[4]">} : !t
    dist.loop {
      %term = dist.unreduce %x <"[4]" -> "[4] partial(micro)"> : !t -> !t
      %sum = dist.all_reduce %term <"[4] partial(micro)" -> "[4]"> : !t -> !t
      ap.yield
    }
  }
}
