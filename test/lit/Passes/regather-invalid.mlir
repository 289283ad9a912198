// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-regather

module attributes {dist.mesh = "sep=2", dist.strategy = "mesh: 'sep=2'"} {
  ap.entry @train {
    // expected-error @+1 {{is composite; run --ap-decompose first}}
    %0 = ap.uniform {id = 0} : tensor<4xf32>
  }
}

// -----

// expected-error @+1 {{the program is already partitioned}}
module {
  dist.program ranks [0] {}
}
