// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-sharding

// expected-warning @+1 {{sharding has no effect: it is over 1 rank of the axis 'dp'}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {degree: 1}"} {
  ap.entry @train {
  }
}

// -----

// expected-error @+1 {{sharding: the module's mesh is not the strategy's}}
module attributes {
    dist.mesh = "dp=3",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {}"} {
  ap.entry @train {
  }
}

// -----

!t = tensor<4x4xf32>
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} sharding {}"} {
  // expected-error @+1 {{has no layout; run --ap-complete first}}
  ap.global parameter @w : !t
  ap.entry @train {
  }
}
