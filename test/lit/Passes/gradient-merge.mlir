// RUN: autopar-opt %s --split-input-file --ap-gradient-merge --ap-strip-origins | FileCheck %s

// Each replica adds its own term to its row of the sums. Every fourth call is followed by an
// update.
// CHECK-LABEL: module attributes
// CHECK: @w.gradient_sum : tensor<2x4x4xf32>
// CHECK-SAME: {ap.state = #ap.state<gradient_sum of @w>,
// CHECK-SAME: dist.layout = #dist.layout<"[2:dp, 4, 4]">}
// CHECK: ap.entry @train
// CHECK: %[[TERMS:.*]] = dist.reinterpret %{{.*}} <"[4, 4] partial(dp)" -> "[2:dp, 4, 4]">
// CHECK: %[[SUMS:.*]] = ap.add %{{.*}}, %[[TERMS]]
// CHECK-NEXT: ap.write @w.gradient_sum, %[[SUMS]]
// CHECK-NOT: ap.gradient
// CHECK: ap.then @update if %{{.*}} {share = 2.500000e-01 : f64}
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} gradient_merge {k_steps: 4}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// The update takes the mean, and clears the sums.
// CHECK-LABEL: module attributes
// CHECK: ap.entry @update
// CHECK: ap.constant dense<4.000000e+00>
// CHECK-NEXT: %[[MEAN:.*]] = ap.div
// CHECK-NEXT: %[[G:.*]] = ap.reduce sum %[[MEAN]] dims [0]
// CHECK-NEXT: ap.gradient @w, %[[G]]
// CHECK-NEXT: %[[ZERO:.*]] = ap.constant dense<0.000000e+00>
// CHECK-NEXT: ap.write @w.gradient_sum, %[[ZERO]]
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} gradient_merge {k_steps: 4}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// Without `avg` it takes the sum.
// CHECK-LABEL: module attributes
// CHECK: ap.entry @update
// CHECK-NOT: dense<4.000000e+00>
// CHECK: ap.gradient @w
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} gradient_merge {k_steps: 4 avg: false}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// Low-precision gradients add up in f32.
// CHECK-LABEL: module attributes
// CHECK: @w.gradient_sum : tensor<1x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'} gradient_merge {k_steps: 2}"} {
  ap.global parameter @w : tensor<4xbf16> {dist.layout = "[4]"}
  ap.entry @train {
    %w = ap.read @w : tensor<4xbf16>
    ap.gradient @w, %w : tensor<4xbf16>
  }
}

// -----

// An update in every step needs no sums.
// CHECK-LABEL: module attributes
// CHECK-NOT: gradient_sum
// CHECK: ap.gradient @w
// CHECK-NOT: @update
!t = tensor<4x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'} gradient_merge {k_steps: 1}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}
