// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-recompute

!t = tensor<4x4xf32>
// expected-error @+1 {{matches no module that computes anything; did you mean 'h.*.mlp'?}}
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {modules: 'h.*.mpl'}"} {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %y = ap.neg %w : !t loc("h.0.mlp")
    ap.gradient @w, %y : !t
  }
}

// -----

// A `*` does not cross a dot.
!t = tensor<4x4xf32>
// expected-error @+1 {{recompute.checkpoints: '*.mlp' matches no module}}
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {checkpoints: '*.mlp'}"} {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %y = ap.neg %w : !t loc("h.0.mlp")
    ap.gradient @w, %y : !t
  }
}

// -----

!t = tensor<4x4xf32>
// expected-warning @+1 {{recompute has no effect: the backward pass needs nothing from inside}}
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {modules: 'h.0'}"} {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %y = ap.neg %w : !t loc("h.0.mlp")
    ap.gradient @w, %y : !t
  }
}

// -----

// expected-error @+1 {{the program has no gradients; run --ap-backward first}}
module attributes {dist.strategy = "optimizer {type: 'sgd'} recompute {modules: 'h'}"} {
  ap.entry @train {
  }
}

// -----

// expected-error @+1 {{recompute.auto is settled by 'autopar compile'}}
module attributes {
    dist.strategy = "optimizer {type: 'sgd'} recompute {auto: true memory_limit: 1000}"} {
  ap.entry @train {
  }
}
