// RUN: autopar-opt %s --split-input-file --ap-sharding --ap-strip-origins | FileCheck %s

// Stage 1 shards only the update.
// CHECK-LABEL: module attributes
// CHECK: @w {{.*}}dist.gradient_layout = #dist.layout<"[4, 4]">, dist.layout = #dist.layout<"[4, 4]">,
// CHECK-SAME: dist.update_layout = #dist.layout<"[4:dp, 4]">
// CHECK-NOT: dist.constrain
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {stage: 1}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// Stage 2 also shards the gradient.
// CHECK-LABEL: module attributes
// CHECK: @w {{.*}}dist.gradient_layout = #dist.layout<"[4:dp, 4]">, dist.layout = #dist.layout<"[4, 4]">,
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {stage: 2}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// It also shards over all of sep.
// CHECK-LABEL: module attributes
// CHECK: @w {{.*}}dist.update_layout = #dist.layout<"[4:dp%2+sep, 4]">
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=4,sep=2",
    dist.strategy = "mesh: 'dp=4,sep=2' optimizer {type: 'sgd'} sharding {degree: 2}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// A degree below the axis's size shards over neighbours.
// CHECK-LABEL: module attributes
// CHECK: @w {{.*}}dist.update_layout = #dist.layout<"[4:dp%2, 4]">
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=4",
    dist.strategy = "mesh: 'dp=4' optimizer {type: 'sgd'} sharding {degree: 2}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// A sharding axis is preferred to dp.
// CHECK-LABEL: module attributes
// CHECK: @w {{.*}}dist.update_layout = #dist.layout<"[4:sharding, 4]">
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2,sharding=2",
    dist.strategy = "mesh: 'dp=2,sharding=2' optimizer {type: 'sgd'} sharding {}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// Stage 3 shards the parameters, and gathers each just before its block.
// CHECK-LABEL: module attributes
// CHECK: @w {{.*}}dist.layout = #dist.layout<"[4:dp, 4]">
// CHECK: ap.read @w
// CHECK-NEXT: ap.after
// CHECK-NEXT: dist.constrain %{{.*}} "[4, 4]"
// CHECK-NEXT: ap.sin
// CHECK-NEXT: ap.read @v
// CHECK-NEXT: ap.after
// CHECK-NEXT: dist.constrain
// CHECK-NEXT: ap.mul
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {stage: 3 prefetch: 0}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.global parameter @v : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    %v = ap.read @v : !t
    %a = ap.sin %w : !t loc("h.0")
    %b = ap.mul %a, %v : !t loc("h.1")
    ap.output "y", %b : !t
  }
}

// -----

// With prefetch, the gather stands a block earlier.
// CHECK-LABEL: module attributes
// CHECK: ap.read @v
// CHECK-NEXT: ap.after
// CHECK-NEXT: dist.constrain
// CHECK-NEXT: ap.sin
// CHECK-NEXT: ap.mul
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {stage: 3 prefetch: 1}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.global parameter @v : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    %v = ap.read @v : !t
    %a = ap.sin %w : !t loc("h.0")
    %b = ap.mul %a, %v : !t loc("h.1")
    ap.output "y", %b : !t
  }
}

// -----

// Under O2 the master is sharded even at stage 1, and converts before it travels.
// CHECK-LABEL: module attributes
// CHECK: @w {{.*}}dist.layout = #dist.layout<"[4:dp, 4]">
// CHECK: %[[LOW:.*]] = ap.convert
// CHECK-NEXT: dist.constrain %[[LOW]] "[4, 4]" : tensor<4x4xbf16>
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {} amp {level: 'o2'}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    %low = ap.convert %w : !t -> tensor<4x4xbf16>
    %y = ap.sin %low : tensor<4x4xbf16>
    %g = ap.convert %y : tensor<4x4xbf16> -> !t
    ap.gradient @w, %g : !t
  }
}
