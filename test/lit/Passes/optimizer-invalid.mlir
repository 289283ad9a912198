// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-optimizer

// expected-error @+1 {{the strategy has no optimizer}}
module {
  ap.entry @train {}
}

// -----

module attributes {dist.strategy = "optimizer {type: 'sgd'}"} {
  // expected-error @+1 {{has no gradients; run --ap-backward first}}
  ap.entry @train {}
}

// -----

module attributes {dist.strategy = "optimizer {type: 'sgd'}"} {
  ap.global parameter @w : tensor<f32>
  ap.entry @train {
    %w = ap.read @w : tensor<f32>
    ap.gradient @w, %w : tensor<f32>
    // expected-error @+1 {{is the parameter's second}}
    ap.gradient @w, %w : tensor<f32>
  }
}

// -----

module attributes {dist.strategy = "optimizer {type: 'sgd'}"} {
  ap.global parameter @w : tensor<f32>
  ap.entry @train {
    %w = ap.read @w : tensor<f32>
    ap.gradient @w, %w : tensor<f32>
    // expected-error @+1 {{the model writes the parameter 'w', which the optimizer updates}}
    ap.write @w, %w : tensor<f32>
  }
}

// -----

module attributes {dist.strategy = "optimizer {type: 'sgd' clip_norm: 1}"} {
  ap.global parameter @w : tensor<f32>
  ap.entry @train {
    %w = ap.read @w : tensor<f32>
    ap.gradient @w, %w : tensor<f32>
    // expected-error @+1 {{the output 'grad_norm' is the optimizer's}}
    ap.output "grad_norm", %w : tensor<f32>
  }
}
