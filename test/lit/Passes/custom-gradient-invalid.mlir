// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-annotate

ap.global parameter @w : tensor<f32>
ap.entry @train {
  %w = ap.read @w : tensor<f32>
  // expected-error @+1 {{must take the result of an ap.custom_gradient}}
  %dw = ap.gradient_of %w : tensor<f32>
}

// -----

ap.global parameter @w : tensor<f32>
ap.entry @train {
  %w = ap.read @w : tensor<f32>
  %y = ap.custom_gradient %w {id = 0} : tensor<f32>
  %dy = ap.gradient_of %y : tensor<f32>
  // expected-error @+1 {{uses an ap.gradient_of outside the backward pass that it is for}}
  ap.output "loss", %dy : tensor<f32>
}

// -----

ap.global parameter @w : tensor<f32>
ap.entry @train {
  %w = ap.read @w : tensor<f32>
  %y = ap.custom_gradient %w {id = 0} : tensor<f32>
  // expected-error @+1 {{needs a target from before each ap.custom_gradient with its id}}
  ap.pass_gradient %w to %y {id = 0} : tensor<f32>
}

// -----

ap.global parameter @w : tensor<f32>
ap.entry @train {
  %w = ap.read @w : tensor<f32>
  // expected-error @+1 {{needs an integer for 'ap.recompute'}}
  %y = ap.exp %w {ap.recompute} : tensor<f32>
}
