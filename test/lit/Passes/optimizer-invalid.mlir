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

module attributes {dist.strategy = "optimizer {type: 'sgd' clip_norm: 1}"} {
  ap.global parameter @w : tensor<f32>
  ap.entry @train {
    %w = ap.read @w : tensor<f32>
    ap.gradient @w, %w : tensor<f32>
    // expected-error @+1 {{the output 'grad_norm' is the optimizer's}}
    ap.output "grad_norm", %w : tensor<f32>
  }
}

// -----

// expected-error @+1 {{no_decay: '*.bais' matches no parameter; did you mean '*.bias'?}}
module attributes {dist.strategy = "optimizer {type: 'adamw' no_decay: '*.bais'}"} {
  ap.global parameter @h.0.norm.bias : tensor<f32>
  ap.entry @train {
    %w = ap.read @h.0.norm.bias : tensor<f32>
    ap.gradient @h.0.norm.bias, %w : tensor<f32>
  }
}

// -----

// expected-warning @+1 {{optimizer.no_decay has no effect: weight_decay is 0}}
module attributes {dist.strategy = "optimizer {type: 'sgd' no_decay: 'w'}"} {
  ap.global parameter @w : tensor<f32>
  ap.entry @train {
    %w = ap.read @w : tensor<f32>
    ap.gradient @w, %w : tensor<f32>
  }
}

// -----

module attributes {dist.strategy = "optimizer {type: 'sgd'} amp {dtype: 'f16'}"} {
  ap.global parameter @w : tensor<f32>
  ap.entry @train {
    %w = ap.read @w : tensor<f32>
    ap.gradient @w, %w : tensor<f32>
    // expected-error @+1 {{the output 'skipped' is the optimizer's}}
    ap.output "skipped", %w : tensor<f32>
  }
}
