// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-amp

// expected-error @+1 {{amp.custom_white_list: unknown op 'softmx'; did you mean 'softmax'?}}
module attributes {dist.strategy = "amp {custom_white_list: 'softmx'}"} {
  ap.entry @train {
  }
}

// -----

// Two words for one op.
// expected-error @+1 {{'dot' is on custom_white_list and custom_black_list}}
module attributes {dist.strategy = "amp {custom_white_list: 'matmul' custom_black_list: 'dot'}"} {
  ap.entry @train {
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{amp.custom_black_varnames: 'v' matches no module, and no parameter}}
module attributes {dist.strategy = "amp {custom_black_varnames: 'v'}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    ap.output "y", %h : !t
  }
}

// -----

!t = tensor<4x4xf32>
// expected-warning @+1 {{amp: no f32 op of the program is on the white list}}
module attributes {dist.strategy = "amp {}"} {
  ap.global input @x : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %y = ap.tanh %x : !t
    ap.output "y", %y : !t
  }
}
