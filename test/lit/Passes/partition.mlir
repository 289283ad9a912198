// RUN: autopar-opt %s --split-input-file --ap-partition --ap-strip-origins | FileCheck %s \
// RUN:   --implicit-check-not=dist.program --implicit-check-not=dist.sharding

// Even shards share one program, on local types.
// CHECK: dist.program ranks [0, 1, 2, 3]
// CHECK:   ap.global input @x : tensor<2xf32> {dist.layout = #dist.layout<"[8:dp]">}
// CHECK:   ap.reduce sum %{{.*}} dims [0] : tensor<2xf32>
// CHECK:   dist.all_reduce
module attributes {dist.mesh = "dp=4"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8:dp]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8:dp]">} : tensor<8xf32>
    %local = ap.reduce sum %x dims [0]
        {dist.sharding = #dist.sharding<"[8:dp]" -> "[] partial(dp)">}
        : tensor<8xf32> -> tensor<f32>
    %y = dist.all_reduce %local <"[] partial(dp)" -> "[]"> : tensor<f32> -> tensor<f32>
    ap.output "y", %y {dist.sharding = #dist.sharding<"[]">} : tensor<f32>
  }
}

// -----

// Uneven shards give a program per size, with exact shapes.
// CHECK: dist.program ranks [0, 1]
// CHECK:   ap.reduce sum {{.*}} : tensor<3xf32>
// CHECK:   dist.all_reduce
// CHECK: dist.program ranks [2, 3]
// CHECK:   ap.reduce sum {{.*}} : tensor<2xf32>
// CHECK:   dist.all_reduce
module attributes {dist.mesh = "dp=4"} {
  ap.global input @x : tensor<10xf32> {dist.layout = "[10:dp]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[10:dp]">} : tensor<10xf32>
    %local = ap.reduce sum %x dims [0]
        {dist.sharding = #dist.sharding<"[10:dp]" -> "[] partial(dp)">}
        : tensor<10xf32> -> tensor<f32>
    %y = dist.all_reduce %local <"[] partial(dp)" -> "[]"> : tensor<f32> -> tensor<f32>
    ap.output "y", %y {dist.sharding = #dist.sharding<"[]">} : tensor<f32>
  }
}

// -----

// A rank with an empty shard computes nothing, and joins the collective with the identity.
// CHECK: dist.program ranks [0, 1, 2]
// CHECK:   ap.reduce max
// CHECK:   dist.all_reduce
// CHECK: dist.program ranks [3]
// CHECK:   ap.global input @x : tensor<0xf32>
// CHECK-NEXT: ap.entry
// CHECK-NEXT: %[[LOWEST:.*]] = ap.constant dense<0xFF800000>
// CHECK-NEXT: dist.all_reduce %[[LOWEST]]
module attributes {dist.mesh = "dp=4"} {
  ap.global input @x : tensor<3xf32> {dist.layout = "[3:dp]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[3:dp]">} : tensor<3xf32>
    %local = ap.reduce max %x dims [0]
        {dist.sharding = #dist.sharding<"[3:dp]" -> "[] partial_max(dp)">}
        : tensor<3xf32> -> tensor<f32>
    %y = dist.all_reduce %local <"[] partial_max(dp)" -> "[]"> : tensor<f32> -> tensor<f32>
    ap.output "y", %y {dist.sharding = #dist.sharding<"[]">} : tensor<f32>
  }
}

// -----

// A split iota counts from its rank's offset.
// CHECK: dist.program ranks [0, 1]
// CHECK-DAG: dist.per_rank [0, 4]
// CHECK-DAG: ap.iota dim 0 : tensor<4xi64>
module attributes {dist.mesh = "a=2"} {
  ap.global buffer @y : tensor<8xi64> {dist.layout = "[8:a]"}
  ap.entry @train {
    %i = ap.iota dim 0 {dist.sharding = #dist.sharding<-> "[8:a]">} : tensor<8xi64>
    ap.write @y, %i {dist.sharding = #dist.sharding<"[8:a]">} : tensor<8xi64>
  }
}

// -----

// A slice is a local lookup at the rank's offset.
// CHECK: dist.program ranks [0, 1]
// CHECK: dist.per_rank [0, 4]
// CHECK: ap.gather {{.*}} (tensor<8xf32>, tensor<4xi64>) -> tensor<4xf32>
module attributes {dist.mesh = "a=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.global buffer @y : tensor<8xf32> {dist.layout = "[8:a]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    %part = dist.slice %x <"[8]" -> "[8:a]"> : tensor<8xf32> -> tensor<8xf32>
    ap.write @y, %part {dist.sharding = #dist.sharding<"[8:a]">} : tensor<8xf32>
  }
}
