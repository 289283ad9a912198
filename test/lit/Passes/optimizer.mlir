// RUN: autopar-opt %s --split-input-file --ap-optimizer --ap-strip-origins | FileCheck %s \
// RUN:   --implicit-check-not=ap.gradient

// Plain SGD has no state. The learning rate is an argument that defaults to the strategy's.
// CHECK-LABEL: module attributes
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
// CHECK-LABEL: module attributes
// CHECK: ap.global optimizer @w.momentum : tensor<4xf32>
// CHECK-SAME: {ap.state = #ap.state<momentum of @w>, dist.layout = #dist.layout<"[4:tp]">}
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

// Adam counts each parameter's updates. A bf16 parameter has its moments and a master in f32.
// CHECK-LABEL: module attributes
// CHECK-DAG: ap.global counter @w.step : tensor<i64>
// CHECK-DAG: ap.global optimizer @w.master : tensor<4xf32>
// CHECK-DAG: ap.global optimizer @w.exp_avg : tensor<4xf32>
// CHECK-DAG: ap.global optimizer @w.exp_avg_sq : tensor<4xf32>
// CHECK-DAG: ap.write @w.step,
// CHECK-DAG: ap.write @w.master,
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
// CHECK-LABEL: module attributes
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

// -----

// LAMB scales the rate by the norm of the weight over that of Adam's direction.
// CHECK-LABEL: module attributes
// CHECK: ap.write @w.exp_avg_sq
// CHECK: %[[WEIGHT2:.*]] = ap.reduce sum
// CHECK: %[[STEP2:.*]] = ap.reduce sum
// CHECK: %[[WEIGHT:.*]] = ap.sqrt %[[WEIGHT2]]
// CHECK: %[[STEP:.*]] = ap.sqrt %[[STEP2]]
// CHECK: ap.div %[[WEIGHT]], %[[STEP]]
// CHECK: ap.select
// CHECK: ap.write @w,
module attributes {dist.strategy = "optimizer {type: 'lamb'}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32>
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g : tensor<4xf32>
  }
}

// -----

// `no_decay` spares the parameters that it names.
// CHECK-LABEL: module attributes
// CHECK: ap.constant dense<2.500000e-01> : tensor<4xf32>
// CHECK: ap.write @w,
// CHECK-NOT: dense<2.500000e-01>
// CHECK: ap.write @norm.bias,
module attributes {
    dist.strategy = "optimizer {type: 'sgd' weight_decay: 0.25 no_decay: '*.bias'}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32>
  ap.global parameter @norm.bias : tensor<4xf32>
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g : tensor<4xf32>
    ap.gradient @norm.bias, %g : tensor<4xf32>
  }
}

// -----

// A direction already has its momentum.
// CHECK-LABEL: module attributes
// CHECK-NOT: @w.momentum
// CHECK: ap.write @w,
module attributes {dist.strategy = "optimizer {type: 'sgd' momentum: 0.9}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32>
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g {is_direction} : tensor<4xf32>
  }
}

// -----

// With a static loss scale, the weight keeps its value unless all gradients are finite.
// CHECK-LABEL: module attributes
// CHECK-NOT: ap.global counter
// CHECK: %[[FINITE:.*]] = ap.compare eq
// CHECK: ap.output "loss_scale"
// CHECK: %[[SKIPPED:.*]] = ap.not %[[FINITE]]
// CHECK: ap.output "skipped", %[[SKIPPED]]
// CHECK: ap.sub
// CHECK: %[[OLD:.*]] = ap.read @w
// CHECK: %[[ALL:.*]] = ap.broadcast %[[FINITE]]
// CHECK: %[[KEPT:.*]] = ap.select %[[ALL]], %{{.*}}, %[[OLD]]
// CHECK: ap.write @w, %[[KEPT]]
module attributes {
    dist.strategy = "optimizer {type: 'sgd'} amp {use_dynamic_loss_scaling: false}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32>
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g : tensor<4xf32>
  }
}

// -----

// A dynamic scale is state, with the two streaks that move it.
// CHECK-LABEL: module attributes
// CHECK: ap.write @ap.clean_updates
// CHECK: ap.write @ap.overflows
// CHECK: ap.write @ap.loss_scale, %[[SCALE:.*]] :
// CHECK: ap.output "loss_scale", %[[SCALE]]
module attributes {dist.strategy = "optimizer {type: 'sgd'} amp {dtype: 'f16'}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32>
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g : tensor<4xf32>
  }
}

// -----

// Under ZeRO the state has the update's layout.
// CHECK-LABEL: module attributes
// CHECK: @w.momentum : tensor<4xf32>
// CHECK-SAME: {ap.state = #ap.state<momentum of @w>, dist.layout = #dist.layout<"[4:dp]">}
// CHECK: %[[W:.*]] = ap.read @w 
// CHECK-NEXT: dist.constrain %[[W]] "[4:dp]"
module attributes {dist.mesh = "dp=2", dist.strategy = "optimizer {type: 'sgd' momentum: 0.9}"} {
  ap.global input @g : tensor<4xf32>
  ap.global parameter @w : tensor<4xf32> {dist.layout = "[4]", dist.update_layout = "[4:dp]"}
  ap.entry @train {
    %g = ap.read @g : tensor<4xf32>
    ap.gradient @w, %g : tensor<4xf32>
  }
}

// -----

// The update starts from what the model has written.
// CHECK-LABEL: module attributes
// CHECK: %[[WRITTEN:.*]] = ap.tanh
// CHECK-NOT: ap.write
// CHECK: %[[NEW:.*]] = ap.sub %[[WRITTEN]],
// CHECK-NEXT: ap.write @w, %[[NEW]]
module attributes {dist.strategy = "optimizer {type: 'sgd'}"} {
  ap.global parameter @w : tensor<4xf32>
  ap.entry @train {
    %w = ap.read @w : tensor<4xf32>
    %written = ap.tanh %w : tensor<4xf32>
    ap.write @w, %written : tensor<4xf32>
    ap.gradient @w, %w : tensor<4xf32>
  }
}
