// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-complete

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

module attributes {dist.mesh = "dp=2"} {
  // expected-error @+1 {{has axes but no layout; run --ap-factorize first}}
  ap.global input @x : tensor<8xf32> {dist.axes = "dp"}
}
