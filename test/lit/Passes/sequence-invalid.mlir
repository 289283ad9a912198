// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-sequence

// expected-warning @+1 {{has no effect: the tensor-parallel axis has one rank}}
module attributes {dist.mesh = "tp=1", dist.strategy = "mesh: 'tp=1' sequence_parallel: true"} {}

// -----

// expected-warning @+1 {{has no effect: no activation outside the tensor-parallel regions}}
module attributes {dist.mesh = "tp=2", dist.strategy = "mesh: 'tp=2' sequence_parallel: true"} {}

// -----

module attributes {dist.mesh = "tp=2", dist.strategy = "mesh: 'tp=2' sequence_parallel: true"} {
  // expected-error @+1 {{has no layout; run --ap-complete first}}
  ap.global input @x : tensor<4xf32>
}

// -----

module attributes {dist.mesh = "sep=2", dist.strategy = "mesh: 'sep=2'"} {
  ap.entry @train {
    // expected-error @+1 {{is composite; run --ap-decompose first}}
    %0 = ap.uniform {id = 0} : tensor<4xf32>
  }
}
