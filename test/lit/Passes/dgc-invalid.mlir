// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-dgc

!t = tensor<4x4xf32>
// expected-error @+1 {{@update does not follow @train; run --ap-gradient-merge first}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd' momentum: 0.9} communication {dgc {}}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{communication.dgc needs every replica to hold the full model}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd' momentum: 0.9} communication {dgc {}}"} {
  ap.global parameter @w : !t {dist.layout = "[4:dp, 4]"}
  ap.entry @train {
  }
}

// -----

!t = tensor<4x4xf32>
// expected-warning @+1 {{communication.dgc has no effect: no f32 parameter has 16384 elements}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd' momentum: 0.9} communication {dgc {}}"} {
  ap.global parameter @w : !t {dist.layout = "[4, 4]"}
  ap.entry @train {
    %always = ap.constant dense<true> : tensor<i1>
    ap.then @update if %always {share = 1.0}
  }
  ap.entry @update {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}
