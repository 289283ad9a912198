// RUN: autopar-opt %s --split-input-file --ap-backward --ap-strip-origins | FileCheck %s

// Only a parameter that the loss depends on gets a gradient.
// CHECK: %[[X:.*]] = ap.read @x
// CHECK-NOT: ap.gradient
// CHECK: %[[DW:.*]] = ap.dot "mk,m->k" %[[X]]
// CHECK-NEXT: ap.gradient @w, %[[DW]]
// CHECK-NEXT: }
ap.global input @x : tensor<8x4xf32>
ap.global parameter @w : tensor<4xf32>
ap.global parameter @unused : tensor<4xf32>
ap.global frozen @scale : tensor<8xf32>
ap.entry @train {
  %x = ap.read @x : tensor<8x4xf32>
  %w = ap.read @w : tensor<4xf32>
  %scale = ap.read @scale : tensor<8xf32>
  %y = ap.dot "mk,k->m" %x, %w : (tensor<8x4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %loss = ap.dot "m,m->" %y, %scale : (tensor<8xf32>, tensor<8xf32>) -> tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}

// -----

// The gradients of two reads of one parameter add.
// CHECK: ap.output "loss"
// CHECK: %[[TOTAL:.*]] = ap.add
// CHECK-NEXT: ap.gradient @tied, %[[TOTAL]]
// CHECK-NEXT: }
ap.global parameter @tied : tensor<f32>
ap.entry @train {
  %first = ap.read @tied : tensor<f32>
  %second = ap.read @tied : tensor<f32>
  %loss = ap.mul %first, %second : tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}

// -----

// No gradient flows through stop_gradient or through an integer.
// CHECK-NOT: ap.gradient @{{stopped|rounded}}
// CHECK: ap.gradient @w
// CHECK-NOT: ap.gradient @{{stopped|rounded}}
ap.global parameter @w : tensor<f32>
ap.global parameter @stopped : tensor<f32>
ap.global parameter @rounded : tensor<f32>
ap.entry @train {
  %w = ap.read @w : tensor<f32>
  %stopped = ap.read @stopped : tensor<f32>
  %rounded = ap.read @rounded : tensor<f32>
  %0 = ap.stop_gradient %stopped : tensor<f32>
  %1 = ap.convert %rounded : tensor<f32> -> tensor<i32>
  %2 = ap.convert %1 : tensor<i32> -> tensor<f32>
  %3 = ap.add %0, %2 : tensor<f32>
  %loss = ap.mul %3, %w : tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}

// -----

// A gradient is split as its forward value is, and may stay partial.
// CHECK: %[[SPLIT:.*]] = dist.constrain %{{.*}} "[8:tp]" keep_partial
// CHECK-NEXT: ap.gradient @w, %[[SPLIT]]
module attributes {dist.mesh = "tp=2"} {
  ap.global parameter @w : tensor<8xf32> {dist.layout = "[8:tp]"}
  ap.entry @train {
    %w = ap.read @w {dist.sharding = #dist.sharding<-> "[8:tp]">} : tensor<8xf32>
    %power = ap.exp %w : tensor<8xf32>
    %loss = ap.reduce sum %power dims [0] : tensor<8xf32> -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A program for inference is left as it is.
// CHECK: ap.entry @evaluate
// CHECK-NEXT: ap.read
// CHECK-NEXT: ap.output
// CHECK-NEXT: }
ap.global parameter @w : tensor<f32>
ap.entry @evaluate {
  %w = ap.read @w : tensor<f32>
  ap.output "loss", %w : tensor<f32>
}
