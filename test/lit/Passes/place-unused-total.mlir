// RUN: autopar-opt %s --ap-place | FileCheck %s

// The loop may be the last thing in its entry.
// CHECK: dist.unreduce {{.*}}dist.loop = "F1"
// CHECK-NEXT: dist.all_reduce {{.*}} -> "[4] stages(1)"> {dist.loop = "F1"}
// CHECK-NEXT: }
!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t {dist.layout = "[4]"}
  ap.entry @evaluate {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[4]">} : !t
    %term = dist.unreduce %x <"[4]" -> "[4] partial(micro)"> {dist.loop = 0} : !t -> !t
    %sum = dist.all_reduce %term <"[4] partial(micro)" -> "[4]"> {dist.loop = 0} : !t -> !t
  }
}
