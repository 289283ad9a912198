// RUN: autopar-opt %s --split-input-file --ap-factorize --ap-strip-origins | FileCheck %s

// A dimension that no op divides is one factor, and need not be a multiple of the ranks.
// CHECK: @table : {{.*}} {dist.layout = #dist.layout<"[97:tp, 4]">}
module attributes {dist.mesh = "tp=2"} {
  ap.global parameter @table : tensor<97x4xf32> {dist.axes = "tp,_"}
  ap.entry @train {}
}

// -----

// A fused Q, K and V gives each rank whole heads of each, even if they do not divide evenly.
// CHECK: @w : {{.*}} {dist.layout = #dist.layout<"[8, 3 x 5:tp x 4]">}
// CHECK: ap.reshape {{.*}} -> tensor<6x3x20xf32>
// CHECK: ap.slice {{.*}} dim 1 start 2 : tensor<6x3x20xf32> -> tensor<6x1x20xf32>
!heads = tensor<1x6x5x4xf32>
module attributes {dist.mesh = "tp=2"} {
  ap.global input @x : tensor<6x8xf32>
  ap.global parameter @w : tensor<8x60xf32> {dist.axes = "_,tp"}
  ap.entry @train {
    %x = ap.read @x : tensor<6x8xf32>
    %w = ap.read @w : tensor<8x60xf32>
    %qkv = ap.dot "sk,kn->sn" %x, %w : (tensor<6x8xf32>, tensor<8x60xf32>) -> tensor<6x60xf32>
    %q = ap.slice %qkv dim 1 start 0 : tensor<6x60xf32> -> tensor<6x20xf32>
    %k = ap.slice %qkv dim 1 start 20 : tensor<6x60xf32> -> tensor<6x20xf32>
    %v = ap.slice %qkv dim 1 start 40 : tensor<6x60xf32> -> tensor<6x20xf32>
    %query = ap.reshape %q : tensor<6x20xf32> -> !heads
    %key = ap.reshape %k : tensor<6x20xf32> -> !heads
    %value = ap.reshape %v : tensor<6x20xf32> -> !heads
    %y, %lse = ap.attention %query, %key, %value mask() dims [] {keep_scale = 1.0, scale = 0.5}
        : (!heads, !heads, !heads) -> (!heads, tensor<1x5x6xf32>) {
      %true = ap.constant dense<true> : tensor<i1>
      ap.yield %true, %true : tensor<i1>, tensor<i1>
    }
    ap.output "y", %y : !heads
  }
}

// -----

// Two key-value heads on four ranks take the major half of the axis, and are replicated over the
// rest. The four query heads take all of it.
// CHECK: @q : {{.*}} {dist.layout = #dist.layout<"[6, 32:tp]">}
// CHECK: @kv : {{.*}} {dist.layout = #dist.layout<"[6, 16:tp/2]">}
!query = tensor<1x6x4x8xf32>
module attributes {dist.mesh = "tp=4"} {
  ap.global parameter @q : tensor<6x32xf32> {dist.axes = "_,tp"}
  ap.global parameter @kv : tensor<6x16xf32> {dist.axes = "_,tp"}
  ap.entry @train {
    %q = ap.read @q : tensor<6x32xf32>
    %kv = ap.read @kv : tensor<6x16xf32>
    %query = ap.reshape %q : tensor<6x32xf32> -> !query
    %groups = ap.reshape %kv : tensor<6x16xf32> -> tensor<6x2x8xf32>
    %repeated = ap.broadcast %groups dims [0, 1, 3] : tensor<6x2x8xf32> -> tensor<6x2x2x8xf32>
    %key = ap.reshape %repeated : tensor<6x2x2x8xf32> -> !query
    %y, %lse = ap.attention %query, %key, %key mask() dims [] {keep_scale = 1.0, scale = 0.5}
        : (!query, !query, !query) -> (!query, tensor<1x4x6xf32>) {
      %true = ap.constant dense<true> : tensor<i1>
      ap.yield %true, %true : tensor<i1>, tensor<i1>
    }
    ap.output "y", %y : !query
  }
}

// -----

// Factors spread backward and across a product: the rows of an output projection know the heads.
// CHECK: @w : {{.*}} {dist.layout = #dist.layout<"[3:tp x 4, 8]">}
module attributes {dist.mesh = "tp=2"} {
  ap.global input @heads : tensor<6x3x4xf32>
  ap.global parameter @w : tensor<12x8xf32> {dist.axes = "tp,_"}
  ap.entry @train {
    %heads = ap.read @heads : tensor<6x3x4xf32>
    %w = ap.read @w : tensor<12x8xf32>
    %joined = ap.reshape %heads : tensor<6x3x4xf32> -> tensor<6x12xf32>
    %y = ap.dot "sk,kn->sn" %joined, %w : (tensor<6x12xf32>, tensor<12x8xf32>) -> tensor<6x8xf32>
    ap.output "y", %y : tensor<6x8xf32>
  }
}

// -----

// An equal concat joins along a new major factor.
// CHECK: ap.concat {{.*}} dim 0 : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<2x4xf32>
ap.global input @x : tensor<4xf32>
ap.entry @train {
  %x = ap.read @x : tensor<4xf32>
  %y = ap.concat %x, %x dim 0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  ap.output "y", %y : tensor<8xf32>
}

// -----

// One slice alone is not an equal split.
// CHECK: @table : {{.*}} {dist.layout = #dist.layout<"[8:tp]">}
// CHECK: ap.slice {{.*}} : tensor<8xf32> -> tensor<4xf32>
module attributes {dist.mesh = "tp=2"} {
  ap.global parameter @table : tensor<8xf32> {dist.axes = "tp"}
  ap.entry @train {
    %table = ap.read @table : tensor<8xf32>
    %y = ap.slice %table dim 0 start 0 : tensor<8xf32> -> tensor<4xf32>
    ap.output "y", %y : tensor<4xf32>
  }
}

// -----

// If the mask differs between queries, sep deals the positions out in turn.
// CHECK: @x : {{.*}} {dist.layout = #dist.layout<"[1, 4 x 2:sep, 2, 4]">}
!q = tensor<1x8x2x4xf32>
module attributes {dist.mesh = "sep=2"} {
  ap.global input @x : !q {dist.axes = "_,sep,_,_"}
  ap.global input @flags : tensor<8xi1>
  ap.entry @train {
    %x = ap.read @x : !q
    %flags = ap.read @flags : tensor<8xi1>
    %y, %lse = ap.attention %x, %x, %x mask(%flags) dims [array<i64: 2>]
        {keep_scale = 1.0, scale = 0.5} : (!q, !q, !q, tensor<8xi1>) -> (!q, tensor<1x2x8xf32>) {
    ^bb0(%flag: tensor<i1>):
      ap.yield %flag, %flag : tensor<i1>, tensor<i1>
    }
    ap.output "y", %y : !q
  }
}

// -----

// A mask on the keys alone costs every query the same, so the shards stay contiguous.
// CHECK: @x : {{.*}} {dist.layout = #dist.layout<"[1, 8:sep, 2, 4]">}
!q = tensor<1x8x2x4xf32>
module attributes {dist.mesh = "sep=2"} {
  ap.global input @x : !q {dist.axes = "_,sep,_,_"}
  ap.global input @flags : tensor<8xi1>
  ap.entry @train {
    %x = ap.read @x : !q
    %flags = ap.read @flags : tensor<8xi1>
    %y, %lse = ap.attention %x, %x, %x mask(%flags) dims [array<i64: 3>]
        {keep_scale = 1.0, scale = 0.5} : (!q, !q, !q, tensor<8xi1>) -> (!q, tensor<1x2x8xf32>) {
    ^bb0(%flag: tensor<i1>):
      ap.yield %flag, %flag : tensor<i1>, tensor<i1>
    }
    ap.output "y", %y : !q
  }
}

// -----

// Rounds of 3 would give one rank 6 of 9 positions, so these stay contiguous too.
// CHECK: @x : {{.*}} {dist.layout = #dist.layout<"[1, 9:sep, 2, 4]">}
!q = tensor<1x9x2x4xf32>
module attributes {dist.mesh = "sep=2"} {
  ap.global input @x : !q {dist.axes = "_,sep,_,_"}
  ap.global input @flags : tensor<9xi1>
  ap.entry @train {
    %x = ap.read @x : !q
    %flags = ap.read @flags : tensor<9xi1>
    %y, %lse = ap.attention %x, %x, %x mask(%flags) dims [array<i64: 2>]
        {keep_scale = 1.0, scale = 0.5} : (!q, !q, !q, tensor<9xi1>) -> (!q, tensor<1x2x9xf32>) {
    ^bb0(%flag: tensor<i1>):
      ap.yield %flag, %flag : tensor<i1>, tensor<i1>
    }
    ap.output "y", %y : !q
  }
}
