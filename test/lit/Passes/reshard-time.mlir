// RUN: autopar-opt %s --split-input-file --ap-reshard | FileCheck %s

// The sum over time comes first, so ranks communicate once.
// CHECK-LABEL: module attributes
// CHECK: dist.all_reduce %{{.*}} <"[4] partial(micro, dp)" -> "[4] partial(dp)">
// CHECK-NEXT: dist.all_reduce %{{.*}} <"[4] partial(dp)" -> "[4]">
module attributes {dist.mesh = "micro=2,dp=2"} {
  ap.global input @x : tensor<8x4xf32> {dist.layout = "[8:dp, 4]"}
  ap.global buffer @y : tensor<4xf32> {dist.layout = "[4]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8:dp, 4]">} : tensor<8x4xf32>
    %sum = ap.reduce sum %x dims [0]
        {dist.sharding = #dist.sharding<"[8:dp+micro, 4]" -> "[4] partial(micro, dp)">}
        : tensor<8x4xf32> -> tensor<4xf32>
    ap.write @y, %sum {dist.sharding = #dist.sharding<"[4]">} : tensor<4xf32>
  }
}

// -----

// Under ZeRO 2 each micro-batch scatters first, so the total is a shard.
// CHECK-LABEL: module attributes
// CHECK: dist.reduce_scatter %{{.*}} <"[4] partial(micro, dp)" -> "[4:dp] partial(micro)">
// CHECK-NEXT: dist.all_reduce %{{.*}} <"[4:dp] partial(micro)" -> "[4:dp]">
module attributes {
    dist.mesh = "micro=2,dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {stage: 2}"} {
  ap.global input @x : tensor<8x4xf32> {dist.layout = "[8:dp, 4]"}
  ap.global buffer @y : tensor<4xf32> {dist.layout = "[4:dp]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8:dp, 4]">} : tensor<8x4xf32>
    %sum = ap.reduce sum %x dims [0]
        {dist.sharding = #dist.sharding<"[8:dp+micro, 4]" -> "[4] partial(micro, dp)">}
        : tensor<8x4xf32> -> tensor<4xf32>
    ap.write @y, %sum {dist.sharding = #dist.sharding<"[4:dp]">} : tensor<4xf32>
  }
}

// -----

// Nothing gathers over time: each micro-batch adds its rows into zeros.
// CHECK-LABEL: module attributes
// CHECK-NOT: dist.all_gather
// CHECK: ap.scatter_add
// CHECK-NEXT: dist.all_reduce %{{.*}} <"[8] partial(micro)" -> "[8]">
// CHECK-NEXT: ap.output
module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    %y = ap.exp %x {dist.sharding = #dist.sharding<"[8:micro]" -> "[8:micro]">} : tensor<8xf32>
    ap.output "y", %y {dist.sharding = #dist.sharding<"[8]">} : tensor<8xf32>
  }
}
