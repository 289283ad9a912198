// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-backward

ap.entry @train {
  // expected-error @+1 {{is composite; run --ap-decompose first}}
  %0 = ap.uniform {id = 0} : tensor<4xf32>
}

// -----

// expected-error @+1 {{the program has no output named 'loss' to minimise}}
ap.entry @train {}

// -----

ap.global parameter @w : tensor<4xf32>
ap.entry @train {
  %w = ap.read @w : tensor<4xf32>
  // expected-error @+1 {{the loss must be a floating-point scalar, not 'tensor<4xf32>'}}
  ap.output "loss", %w : tensor<4xf32>
}

// -----

ap.global frozen @w : tensor<f32>
ap.entry @train {
  %w = ap.read @w : tensor<f32>
  // expected-error @+1 {{the loss depends on no trainable parameter}}
  ap.output "loss", %w : tensor<f32>
}

// -----

ap.global parameter @w : tensor<f32>
// expected-error @+1 {{already has gradients}}
ap.entry @train {
  %w = ap.read @w : tensor<f32>
  ap.gradient @w, %w : tensor<f32>
}

// -----

module attributes {dist.mesh = "x=2"} {
  ap.global parameter @w : tensor<f32>
  ap.entry @train {
    %w = ap.read @w : tensor<f32>
    // expected-error @+1 {{has no gradient}}
    %loss = dist.all_reduce %w <"[] partial(x)" -> "[]"> : tensor<f32> -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

!q = tensor<1x1x1x1xf32>
ap.global parameter @q : !q
ap.entry @train {
  %q = ap.read @q : !q
  // expected-error @+1 {{has a gradient for its first result only, but the loss uses another}}
  %y, %lse = ap.attention %q, %q, %q mask() dims [] {keep_scale = 1.0, scale = 1.0}
      : (!q, !q, !q) -> (!q, tensor<1x1x1xf32>) {
    %true = ap.constant dense<true> : tensor<i1>
    ap.yield %true, %true : tensor<i1>, tensor<i1>
  }
  %loss = ap.reshape %lse : tensor<1x1x1xf32> -> tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}
