// RUN: autopar-opt %s --split-input-file --ap-partition --ap-strip-origins | FileCheck %s \
// RUN:   --implicit-check-not=dist.all_reduce

// Time is a loop on one rank, and a sum over time is its running total.
// CHECK-LABEL: module attributes
// CHECK: dist.program ranks [0] {
// CHECK: %[[Y:.*]] = dist.repeat 4 from 0
// CHECK: dist.per_rank [0, 2, 4, 6]
// CHECK: %[[TERM:.*]] = ap.reduce sum {{.*}} : tensor<2xf32>
// CHECK-NEXT: %[[NEXT:.*]] = ap.add %{{.*}}, %[[TERM]]
// CHECK-NEXT: ap.yield %[[NEXT]]
// CHECK: ap.output "y", %[[Y]]
module attributes {dist.mesh = "micro=4"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    %y = dist.loop -> tensor<f32> {
      %rows = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf32> -> tensor<8xf32>
      %term = ap.reduce sum %rows dims [0]
          {dist.sharding = #dist.sharding<"[8:micro]" -> "[] partial(micro)">}
          : tensor<8xf32> -> tensor<f32>
      %sum = dist.all_reduce %term <"[] partial(micro)" -> "[]"> : tensor<f32> -> tensor<f32>
      ap.yield %sum : tensor<f32>
    }
    ap.output "y", %y {dist.sharding = #dist.sharding<"[]">} : tensor<f32>
  }
}

// -----

// Micro-batches of another size get another loop, which continues the total.
// CHECK-LABEL: module attributes
// CHECK: %[[FIRST:.*]] = dist.repeat 2 from 0
// CHECK: ap.reduce sum {{.*}} : tensor<3xf32>
// CHECK: dist.repeat 1 from 2 {{.*}} totals(%[[FIRST]] :
// CHECK: ap.reduce sum {{.*}} : tensor<2xf32>
module attributes {dist.mesh = "micro=3"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    %y = dist.loop -> tensor<f32> {
      %rows = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf32> -> tensor<8xf32>
      %term = ap.reduce sum %rows dims [0]
          {dist.sharding = #dist.sharding<"[8:micro]" -> "[] partial(micro)">}
          : tensor<8xf32> -> tensor<f32>
      %sum = dist.all_reduce %term <"[] partial(micro)" -> "[]"> : tensor<f32> -> tensor<f32>
      ap.yield %sum : tensor<f32>
    }
    ap.output "y", %y {dist.sharding = #dist.sharding<"[]">} : tensor<f32>
  }
}

// -----

// A maximum starts from the lowest value, and a low-precision total is kept in f32.
// CHECK-LABEL: module attributes
// CHECK: %[[LOWEST:.*]] = ap.constant dense<0xFF800000> : tensor<f32>
// CHECK: dist.repeat 2 from 0 {{.*}} totals(%[[LOWEST]] :
// CHECK: ap.max {{.*}} : tensor<f32>
module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf16> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf16>
    %y = dist.loop -> tensor<f16> {
      %rows = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf16> -> tensor<8xf16>
      %term = ap.reduce max %rows dims [0]
          {dist.sharding = #dist.sharding<"[8:micro]" -> "[] partial_max(micro)">}
          : tensor<8xf16> -> tensor<f16>
      %sum = dist.all_reduce %term <"[] partial_max(micro)" -> "[]"> : tensor<f16> -> tensor<f16>
      ap.yield %sum : tensor<f16>
    }
    ap.output "y", %y {dist.sharding = #dist.sharding<"[]">} : tensor<f16>
  }
}
