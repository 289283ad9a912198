// RUN: split-file %s %t
// RUN: autopar-opt %t/program.mlir | autopar-opt | FileCheck %s --check-prefix=TEXT
// RUN: autopar-opt %t/program.mlir --ap-annotate=strategy=%t/own.json --ap-factorize --ap-complete \
// RUN:   --ap-backward --ap-sharding --ap-optimizer | FileCheck %s --implicit-check-not=ap.optimizer
// RUN: autopar-opt %t/program.mlir --ap-annotate=strategy=%t/gradients.json --ap-factorize \
// RUN:   --ap-complete --ap-backward --ap-optimizer \
// RUN:   | FileCheck %s --check-prefix=GRADIENTS --implicit-check-not=ap.write --implicit-check-not=ap.get
// RUN: autopar verify %t/program.mlir --strategy %t/own.json
// RUN: autopar-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// TEXT: ap.get state "rows" of @w : tensor<4x1xf32>
// TEXT: ap.get setting "decay" : tensor<f64>
// TEXT: ap.set weight of @w, %{{.*}} : tensor<4x2xf32>

// The state is split like its weight's update, along the dimension that they share.
// CHECK: ap.global optimizer @w.rows {{.*}}#ap.state<named of @w>{{.*}}[4:dp, 1]
// CHECK: ap.global argument @ap.decay {{.*}}names = ["decay"]
// CHECK: ap.write @w.rows
// CHECK: ap.write @w,

// GRADIENTS: ap.output "gradient.w"

//--- own.json
{"mesh": "dp=2", "sharding": {"stage": 1}, "optimizer": {"type": "program"}}

//--- gradients.json
{"optimizer": {"type": "gradients"}}

//--- program.mlir
!w = tensor<4x2xf32>
ap.global input @x : !w
ap.global parameter @w : !w
ap.entry @train {
  %x = ap.read @x : !w
  %w = ap.read @w : !w
  %terms = ap.mul %x, %w : !w
  %loss = ap.reduce sum %terms dims [0, 1] : !w -> tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}
ap.optimizer {
  %w = ap.get weight of @w : !w
  %g = ap.get gradient of @w : !w
  %old = ap.get state "rows" of @w : tensor<4x1xf32>
  %decay = ap.get setting "decay" : tensor<f64>
  %narrow = ap.convert %decay : tensor<f64> -> tensor<f32>
  %shift = ap.broadcast %narrow dims [] : tensor<f32> -> tensor<4x1xf32>
  %rows = ap.add %old, %shift : tensor<4x1xf32>
  ap.set state "rows" of @w, %rows : tensor<4x1xf32>
  %next = ap.sub %w, %g : !w
  ap.set weight of @w, %next : !w
}

//--- invalid.mlir
ap.global parameter @w : tensor<2xbf16>
ap.optimizer {
  // expected-error @+1 {{is updated as 'tensor<2xf32>'}}
  %w = ap.get weight of @w : tensor<2xbf16>
}

// -----

ap.global parameter @w : tensor<2xf32>
ap.optimizer {
  // expected-error @+1 {{has the key 'master', which is the compiler's}}
  %m = ap.get state "master" of @w : tensor<2xf32>
}

// -----

ap.global parameter @w : tensor<2xf32>
ap.optimizer {
  %g = ap.get gradient of @w : tensor<2xf32>
  ap.set weight of @w, %g : tensor<2xf32>
  // expected-error @+1 {{sets the same tensor as an earlier op}}
  ap.set weight of @w, %g : tensor<2xf32>
}

// -----

ap.global parameter @w : tensor<2xf32>
ap.optimizer {
  %g = ap.get gradient of @w : tensor<2xf32>
  // expected-error @+1 {{can set only a weight or state}}
  ap.set gradient of @w, %g : tensor<2xf32>
}
