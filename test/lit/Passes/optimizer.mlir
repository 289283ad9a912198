// RUN: autopar-opt %s --split-input-file --ap-optimizer | FileCheck %s \
// RUN:   --implicit-check-not=ap.gradient

// Plain SGD has no state. The learning rate is an argument that defaults to the strategy's.
// CHECK: ap.global parameter @w : tensor<4xf32> {trained}
// CHECK-NEXT: ap.global parameter @unused : tensor<4xf32>{{$}}
// CHECK-NEXT: ap.global argument @ap.lr {{.*}}default_value = 5.000000e-01 : f64, names = ["lr"]
// CHECK-NEXT: ap.entry @train
// CHECK-DAG: %[[G:.*]] = ap.read @g
// CHECK-DAG: %[[W:.*]] = ap.read @w
// CHECK: %[[STEP:.*]] = ap.mul %[[G]]
// CHECK: %[[NEW:.*]] = ap.sub %[[W]], %[[STEP]]
// CHECK: ap.write @w, %[[NEW]]
module attributes {dist.strategy = "optimizer {type: 'sgd' lr: 0.5}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32>
  ap.global parameter @unused : tensor<4xf32>
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g : tensor<4xf32>
  }
}

// -----

// State has its parameter's layout, and the gradient is reduced to that layout before the update.
// CHECK: ap.global optimizer @w.momentum : tensor<4xf32> {dist.layout = "[4:tp]"}
// CHECK: dist.constrain %{{.*}} "[4:tp]" :
// CHECK: ap.write @w.momentum,
module attributes {dist.mesh = "tp=2", dist.strategy = "optimizer {type: 'sgd' momentum: 0.9}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32> {dist.layout = "[4:tp]"}
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g : tensor<4xf32>
  }
}

// -----

// Adam counts its updates, and keeps the moments of a bf16 parameter in f32.
// CHECK-DAG: ap.global counter @ap.updates : tensor<i64>
// CHECK-DAG: ap.global optimizer @w.exp_avg : tensor<4xf32>
// CHECK-DAG: ap.global optimizer @w.exp_avg_sq : tensor<4xf32>
// CHECK-DAG: ap.write @ap.updates,
// CHECK-DAG: ap.write @w.exp_avg,
// CHECK-DAG: ap.write @w.exp_avg_sq,
// CHECK-DAG: ap.write @w, %{{.*}} : tensor<4xbf16>
module attributes {dist.strategy = "optimizer {type: 'adamw'}"} {
  ap.global input @g : tensor<4xbf16>
  ap.global parameter @w : tensor<4xbf16>
  ap.entry @train {
    %g = ap.read @g : tensor<4xbf16>
    ap.gradient @w, %g : tensor<4xbf16>
  }
}

// -----

// Clipping returns the norm from before it scales.
// CHECK: %[[G:.*]] = ap.read @g
// CHECK: ap.mul %[[G]], %[[G]]
// CHECK: %[[NORM:.*]] = ap.sqrt
// CHECK: ap.output "grad_norm", %[[NORM]]
// CHECK: ap.min
// CHECK: ap.write @w
module attributes {dist.strategy = "optimizer {type: 'sgd' clip_norm: 1}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32>
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g : tensor<4xf32>
  }
}
