// RUN: autopar-opt %s --split-input-file --ap-mean-counts | FileCheck %s

// A masked mean is weighed by its count, without the guard against zero.
// CHECK-LABEL: ap.entry @evaluate
// CHECK: %[[MASK:.*]] = ap.read @mask
// CHECK: %[[COUNT:.*]] = ap.reduce sum %[[MASK]]
// CHECK-NOT: ap.mean.term
// CHECK: ap.output "ap.mean.count.0.loss", %[[COUNT]]
ap.global input @x : tensor<4xf32>
ap.global input @mask : tensor<4xf32>
ap.entry @train {
}
ap.entry @evaluate {
  %x = ap.read @x : tensor<4xf32>
  %mask = ap.read @mask : tensor<4xf32>
  %count = ap.reduce sum %mask dims [0] : tensor<4xf32> -> tensor<f32>
  %total = ap.reduce sum %x dims [0] : tensor<4xf32> -> tensor<f32>
  %one = ap.constant dense<1.0> : tensor<f32>
  %guarded = ap.max %count, %one : tensor<f32>
  %loss = ap.div %total, %guarded : tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}

// -----

// A sum has a term for each count, and one for the rest. A plain mean needs neither.
// CHECK-LABEL: ap.entry @evaluate
// CHECK: ap.output "ap.mean.term.0.loss"
// CHECK: ap.output "ap.mean.count.0.loss"
// CHECK: ap.output "ap.mean.term.1.loss"
// CHECK-NOT: ap.output
ap.global input @x : tensor<4xf32>
ap.global input @mask : tensor<4xf32>
ap.entry @train {
}
ap.entry @evaluate {
  %x = ap.read @x : tensor<4xf32>
  %mask = ap.read @mask : tensor<4xf32>
  %count = ap.reduce sum %mask dims [0] : tensor<4xf32> -> tensor<f32>
  %total = ap.reduce sum %x dims [0] : tensor<4xf32> -> tensor<f32>
  %four = ap.constant dense<4.0> : tensor<f32>
  %masked = ap.div %total, %count : tensor<f32>
  %plain = ap.div %total, %four : tensor<f32>
  %loss = ap.add %masked, %plain : tensor<f32>
  ap.output "loss", %loss : tensor<f32>
  ap.output "plain", %plain : tensor<f32>
}
