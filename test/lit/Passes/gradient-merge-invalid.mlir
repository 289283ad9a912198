// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-gradient-merge

// expected-error @+1 {{@train has no gradients; run --ap-backward first}}
module attributes {dist.strategy = "optimizer {type: 'sgd'} gradient_merge {k_steps: 2}"} {
  ap.entry @train {
  }
}

// -----

!t = tensor<4x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'} gradient_merge {k_steps: 2}"} {
  // expected-error @+1 {{has no layout; run --ap-complete first}}
  ap.global parameter @w : !t
  ap.entry @train {
  }
}
