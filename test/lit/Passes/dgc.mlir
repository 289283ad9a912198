// RUN: autopar-opt %s --split-input-file --ap-gradient-merge --ap-dgc --ap-strip-origins \
// RUN:   | FileCheck %s

// Each replica sends one element in a thousand, with 32-bit positions, and keeps the rest.
// CHECK-LABEL: module attributes
// CHECK: @w.velocity : tensor<2x20000xf32>
// CHECK-SAME: {ap.state = #ap.state<velocity of @w>, dist.layout = #dist.layout<"[2:dp, 20000]">}
// CHECK: @w.held : tensor<2x20000xf32>
// CHECK-SAME: {ap.state = #ap.state<held of @w>, dist.layout = #dist.layout<"[2:dp, 20000]">}
// CHECK: ap.top_k {{.*}} -> tensor<2x20xi64>
// CHECK: ap.write @w.velocity
// CHECK: ap.write @w.held
// CHECK: dist.constrain %{{.*}} "[2, 20]" : tensor<2x20xi32>
// CHECK: dist.constrain %{{.*}} "[2, 20]" : tensor<2x20xf32>
// CHECK: ap.gradient @w, %{{.*}} {is_direction}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd' momentum: 0.9} communication {dgc {}}"} {
  ap.global parameter @w : tensor<20000xf32> {dist.layout = "[20000]"}
  ap.entry @train {
    %w = ap.read @w : tensor<20000xf32>
    ap.gradient @w, %w : tensor<20000xf32>
  }
}

// -----

// Each sparsity of the ramp has its entry, and so have the dense updates before it.
// CHECK-LABEL: module attributes
// CHECK: ap.then @update.dense
// CHECK: ap.then @update.0
// CHECK: ap.then @update.1
// CHECK: ap.entry @update.dense
// CHECK-NOT: ap.top_k
// CHECK: ap.entry @update.0
// CHECK: ap.top_k {{.*}} -> tensor<2x10000xi64>
// CHECK: ap.entry @update.1
// CHECK: ap.top_k {{.*}} -> tensor<2x200xi64>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd' momentum: 0.9} communication {dgc {sparsity: [0.5, 0.99] rampup_begin_step: 3}}"} {
  ap.global parameter @w : tensor<20000xf32> {dist.layout = "[20000]"}
  ap.entry @train {
    %w = ap.read @w : tensor<20000xf32>
    ap.gradient @w, %w : tensor<20000xf32>
  }
}

// -----

// A small gradient stays dense, and leaves its momentum to the optimizer.
// CHECK-LABEL: module attributes
// CHECK-NOT: @bias.held
// CHECK: ap.gradient @bias, %{{[0-9]+}} : tensor<4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd' momentum: 0.9} communication {dgc {}}"} {
  ap.global parameter @w : tensor<20000xf32> {dist.layout = "[20000]"}
  ap.global parameter @bias : tensor<4xf32> {dist.layout = "[4]"}
  ap.entry @train {
    %w = ap.read @w : tensor<20000xf32>
    ap.gradient @w, %w : tensor<20000xf32>
    %bias = ap.read @bias : tensor<4xf32>
    ap.gradient @bias, %bias : tensor<4xf32>
  }
}
