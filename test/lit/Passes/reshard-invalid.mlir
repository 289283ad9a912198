// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-reshard

ap.entry @train {
  // expected-error @+1 {{is composite; run --ap-decompose first}}
  %0 = ap.uniform {id = 0} : tensor<4xf32>
}

// -----

// expected-error @+1 {{the program is already partitioned}}
module {
  dist.program ranks [0] {}
}

// -----

ap.global input @x : tensor<4xf32>
ap.entry @train {
  // expected-error @+1 {{has no layouts; run --ap-complete first}}
  %x = ap.read @x : tensor<4xf32>
}
