// RUN: autopar-opt %s --split-input-file --ap-backward --ap-strip-origins | FileCheck %s

// The function's own backward pass takes the place of the derivative, and the markers are gone.
// CHECK-LABEL: ap.entry @train
// CHECK: %[[W:.*]] = ap.read @w
// CHECK-NEXT: %[[Y:.*]] = ap.sign %[[W]]
// CHECK-NEXT: ap.reduce sum %[[Y]]
// CHECK: %[[SLOPE:.*]] = ap.cos %[[W]]
// CHECK-NEXT: %[[DW:.*]] = ap.mul %{{.*}}, %[[SLOPE]]
// CHECK-NEXT: ap.gradient @w, %[[DW]]
// CHECK-NEXT: }
ap.global parameter @w : tensor<4xf32>
ap.entry @train {
  %w = ap.read @w : tensor<4xf32>
  %sign = ap.sign %w : tensor<4xf32>
  %y = ap.custom_gradient %sign {id = 0} : tensor<4xf32>
  %dy = ap.gradient_of %y : tensor<4xf32>
  %slope = ap.cos %w : tensor<4xf32>
  %dw = ap.mul %dy, %slope : tensor<4xf32>
  ap.pass_gradient %dw to %w {id = 0} : tensor<4xf32>
  %loss = ap.reduce sum %y dims [0] : tensor<4xf32> -> tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}

// -----

// A function whose results the loss does not use passes nothing.
// CHECK-LABEL: ap.entry @train
// CHECK-NOT: ap.gradient @unused
// CHECK: ap.gradient @w
// CHECK-NEXT: }
ap.global parameter @w : tensor<f32>
ap.global parameter @unused : tensor<f32>
ap.entry @train {
  %w = ap.read @w : tensor<f32>
  %unused = ap.read @unused : tensor<f32>
  %y = ap.custom_gradient %w {id = 0} : tensor<f32>
  ap.pass_gradient %w to %unused {id = 0} : tensor<f32>
  ap.output "loss", %w : tensor<f32>
}
