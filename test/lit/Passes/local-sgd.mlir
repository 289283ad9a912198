// RUN: autopar-opt %s --split-input-file --ap-local-sgd --ap-strip-origins | FileCheck %s

// A replica updates with its own term of the gradient, times the number of replicas.
// CHECK-LABEL: module attributes
// CHECK: %[[OWN:.*]] = dist.reinterpret %{{.*}} <"[4, 4] partial(dp)" -> "[4, 4]">
// CHECK-NEXT: %[[COUNT:.*]] = ap.constant dense<3.000000e+00>
// CHECK-NEXT: %[[G:.*]] = ap.mul %[[OWN]], %[[COUNT]]
// CHECK-NEXT: ap.gradient @w, %[[G]]
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=3",
    dist.strategy = "mesh: 'dp=3' optimizer {type: 'sgd'} communication {local_sgd {}}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

// Every fourth update is followed by the mean of the replicas' copies.
// CHECK-LABEL: module attributes
// CHECK: ap.write @ap.local_updates
// CHECK: ap.then @average if %{{.*}} {share = 2.500000e-01 : f64}
// CHECK: ap.entry @average
// CHECK: dist.reinterpret %{{.*}} <"[4, 4]" -> "[2:dp, 4, 4]">
// CHECK: %[[MEAN:.*]] = ap.reduce sum %{{.*}} dims [0]
// CHECK-NEXT: ap.write @w, %[[MEAN]]
!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} communication {local_sgd {k_steps: 4}}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}
