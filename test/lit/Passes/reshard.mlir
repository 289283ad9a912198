// RUN: autopar-opt %s --split-input-file --ap-reshard --ap-strip-origins | FileCheck %s

// A new split needs no communication.
// CHECK: ap.read
// CHECK-NEXT: dist.slice %{{.*}} <"[8, 4]" -> "[8:a, 4]">
// CHECK-NEXT: ap.write @y
module attributes {dist.mesh = "a=2"} {
  ap.global input @x : tensor<8x4xf32> {dist.layout = "[8, 4]"}
  ap.global buffer @y : tensor<8x4xf32> {dist.layout = "[8:a, 4]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8, 4]">} : tensor<8x4xf32>
    ap.write @y, %x {dist.sharding = #dist.sharding<"[8:a, 4]">} : tensor<8x4xf32>
  }
}

// -----

// A split is undone by an all-gather.
// CHECK: ap.read
// CHECK-NEXT: dist.all_gather %{{.*}} <"[8:a, 4]" -> "[8, 4]">
// CHECK-NEXT: ap.write @y
module attributes {dist.mesh = "a=3"} {
  ap.global input @x : tensor<8x4xf32> {dist.layout = "[8:a, 4]"}
  ap.global buffer @y : tensor<8x4xf32> {dist.layout = "[8, 4]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8:a, 4]">} : tensor<8x4xf32>
    ap.write @y, %x {dist.sharding = #dist.sharding<"[8, 4]">} : tensor<8x4xf32>
  }
}

// -----

// A split changes dimension without a whole copy.
// CHECK: ap.read
// CHECK-NEXT: dist.all_to_all %{{.*}} <"[8:a, 4]" -> "[8, 4:a]">
// CHECK-NEXT: ap.write @y
module attributes {dist.mesh = "a=2"} {
  ap.global input @x : tensor<8x4xf32> {dist.layout = "[8:a, 4]"}
  ap.global buffer @y : tensor<8x4xf32> {dist.layout = "[8, 4:a]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8:a, 4]">} : tensor<8x4xf32>
    ap.write @y, %x {dist.sharding = #dist.sharding<"[8, 4:a]">} : tensor<8x4xf32>
  }
}

// -----

// Whole shards change ranks.
// CHECK: ap.read
// CHECK-NEXT: dist.permute %{{.*}} <"[8:a, 4:b]" -> "[8:b, 4:a]">
// CHECK-NEXT: ap.write @y
module attributes {dist.mesh = "a=2,b=2"} {
  ap.global input @x : tensor<8x4xf32> {dist.layout = "[8:a, 4:b]"}
  ap.global buffer @y : tensor<8x4xf32> {dist.layout = "[8:b, 4:a]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8:a, 4:b]">} : tensor<8x4xf32>
    ap.write @y, %x {dist.sharding = #dist.sharding<"[8:b, 4:a]">} : tensor<8x4xf32>
  }
}

// -----

// Factors that do not nest exchange boxes.
// CHECK: ap.read
// CHECK-NEXT: dist.exchange %{{.*}} <"[2 x 3:a]" -> "[3 x 2:a]">
// CHECK-NEXT: ap.write @y
module attributes {dist.mesh = "a=2"} {
  ap.global input @x : tensor<6xf32> {dist.layout = "[2 x 3:a]"}
  ap.global buffer @y : tensor<6xf32> {dist.layout = "[3 x 2:a]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[2 x 3:a]">} : tensor<6xf32>
    ap.write @y, %x {dist.sharding = #dist.sharding<"[3 x 2:a]">} : tensor<6xf32>
  }
}

// -----

// A sum that one user wants split is reduce-scattered.
// CHECK: ap.reduce
// CHECK-NEXT: dist.reduce_scatter %{{.*}} <"[4] partial(a)" -> "[4:a]">
// CHECK-NEXT: ap.write @y
module attributes {dist.mesh = "a=2"} {
  ap.global input @x : tensor<8x4xf32> {dist.layout = "[8:a, 4]"}
  ap.global buffer @y : tensor<4xf32> {dist.layout = "[4:a]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8:a, 4]">} : tensor<8x4xf32>
    %sum = ap.reduce sum %x dims [0]
        {dist.sharding = #dist.sharding<"[8:a, 4]" -> "[4] partial(a)">}
        : tensor<8x4xf32> -> tensor<4xf32>
    ap.write @y, %sum {dist.sharding = #dist.sharding<"[4:a]">} : tensor<4xf32>
  }
}

// -----

// A sum that several users need is reduced once, and the reason names the op that left it.
// CHECK: ap.reduce
// CHECK-NEXT: %[[SUM:.*]] = dist.all_reduce {{.*}} {reason = "ap.reduce leaves [4] partial(a)"}
// CHECK-NEXT: dist.slice %[[SUM]]
// CHECK-NEXT: ap.write @y
// CHECK-NEXT: ap.output "sum", %[[SUM]]
module attributes {dist.mesh = "a=2"} {
  ap.global input @x : tensor<8x4xf32> {dist.layout = "[8:a, 4]"}
  ap.global buffer @y : tensor<4xf32> {dist.layout = "[4:a]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8:a, 4]">} : tensor<8x4xf32>
    %sum = ap.reduce sum %x dims [0]
        {dist.sharding = #dist.sharding<"[8:a, 4]" -> "[4] partial(a)">}
        : tensor<8x4xf32> -> tensor<4xf32>
    ap.write @y, %sum {dist.sharding = #dist.sharding<"[4:a]">} : tensor<4xf32>
    ap.output "sum", %sum {dist.sharding = #dist.sharding<"[4]">} : tensor<4xf32>
  }
}

// -----

// An iota is made anew in each layout, and a constraint disappears.
// CHECK: ap.entry
// CHECK-NEXT: %[[SPLIT:.*]] = ap.iota {{.*}}<-> "[4:a]">
// CHECK-NEXT: ap.write @y, %[[SPLIT]]
// CHECK-NEXT: %[[WHOLE:.*]] = ap.iota {{.*}}<-> "[4]">
// CHECK-NEXT: ap.output "i", %[[WHOLE]]
module attributes {dist.mesh = "a=2"} {
  ap.global buffer @y : tensor<4xi64> {dist.layout = "[4:a]"}
  ap.entry @train {
    %i = ap.iota dim 0 : tensor<4xi64>
    %split = dist.constrain %i "[4:a]" {dist.sharding = #dist.sharding<"[4:a]" -> "[4:a]">}
        : tensor<4xi64>
    ap.write @y, %split {dist.sharding = #dist.sharding<"[4:a]">} : tensor<4xi64>
    ap.output "i", %i {dist.sharding = #dist.sharding<"[4]">} : tensor<4xi64>
  }
}
