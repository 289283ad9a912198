// RUN: autopar-opt %s --split-input-file --ap-partition --ap-strip-origins | FileCheck %s

// Each stage has its own program. What it does not hold has no elements, and both ends of an
// exchange keep it.
// CHECK-LABEL: module attributes
// CHECK: dist.program ranks [0, 1] {
// CHECK: @u : tensor<4xf32>
// CHECK: @v : tensor<0xf32>
// CHECK: dist.exchange {{.*}} : tensor<4xf32> -> tensor<0xf32>
// CHECK-NOT: ap.write
// CHECK: dist.program ranks [2, 3] {
// CHECK: @u : tensor<0xf32>
// CHECK: @v : tensor<4xf32>
// CHECK-NOT: ap.read
// CHECK: dist.exchange {{.*}} : tensor<0xf32> -> tensor<4xf32>
// CHECK-NEXT: ap.write @v
!t = tensor<4xf32>
module attributes {dist.mesh = "pp=2,dp=2"} {
  ap.global buffer @u : !t {dist.layout = "[4] stages(0)"}
  ap.global buffer @v : !t {dist.layout = "[4] stages(1)"}
  ap.entry @train {
    %u = ap.read @u {dist.sharding = #dist.sharding<-> "[4] stages(0)">} : !t
    %moved = dist.exchange %u <"[4] stages(0)" -> "[4] stages(1)"> : !t -> !t
    ap.write @v, %moved {dist.sharding = #dist.sharding<"[4] stages(1)">} : !t
  }
}

// -----

// A chunk is one loop, which suspends between its tasks. An exchange between chunks becomes a send
// at the end of one task and a receive in the other. Each stage keeps its own schedule.
// CHECK-LABEL: module attributes
// CHECK: dist.schedule = [#dist.schedule<"F0.0">]
// CHECK: dist.repeat 2 from 0 {{.*}}chunk = 0
// CHECK: dist.send 0,
// CHECK-NEXT: dist.suspend
// CHECK-NEXT: %[[BACK:.*]] = dist.receive 1
// CHECK-NEXT: dist.suspend
// CHECK-NEXT: ap.add %{{.*}}, %[[BACK]]
// CHECK: dist.schedule = [#dist.schedule<"F1.0">]
// CHECK: dist.repeat 2 from 0 attributes {chunk = 1
// CHECK-NEXT: %[[X:.*]] = dist.receive 0
// CHECK-NEXT: dist.suspend
// CHECK-NEXT: %[[Y:.*]] = ap.neg %[[X]]
// CHECK-NEXT: dist.send 1, %[[Y]]
// CHECK-NEXT: ap.yield
!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  ap.global buffer @w : !t {dist.layout = "[4] stages(0)"}
  ap.entry @train attributes {dist.schedule = [#dist.schedule<"F0.0">, #dist.schedule<"F1.0">]} {
    %w = ap.read @w {dist.sharding = #dist.sharding<-> "[4] stages(0)">} : !t
    %sum = dist.loop -> !t {
      %term = dist.task forward 0 -> !t {
        %0 = dist.unreduce %w <"[4] stages(0)" -> "[4] partial(micro) stages(0)"> : !t -> !t
        ap.yield %0 : !t
      }
      %x = dist.task forward 1 -> !t {
        %0 = dist.exchange %term <"[4] partial(micro) stages(0)" -> "[4] partial(micro) stages(1)">
            : !t -> !t
        ap.yield %0 : !t
      }
      %y = dist.task backward 1 -> !t {
        %0 = ap.neg %x {dist.sharding =
            #dist.sharding<"[4] partial(micro) stages(1)" -> "[4] partial(micro) stages(1)">} : !t
        ap.yield %0 : !t
      }
      %back = dist.task backward 0 -> !t {
        %0 = dist.exchange %y <"[4] partial(micro) stages(1)" -> "[4] partial(micro) stages(0)">
            : !t -> !t
        ap.yield %0 : !t
      }
      %total = dist.task weights 0 -> !t {
        %0 = dist.all_reduce %back <"[4] partial(micro) stages(0)" -> "[4] stages(0)"> : !t -> !t
        ap.yield %0 : !t
      }
      ap.yield %total : !t
    }
    ap.write @w, %sum {dist.sharding = #dist.sharding<"[4] stages(0)">} : !t
  }
}
