// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-local-sgd

// expected-error @+1 {{the program has no gradients; run --ap-backward first}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} communication {local_sgd {}}"} {
  ap.entry @train {
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{'layouts' splits 'w' over a data-parallel axis}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} communication {local_sgd {}}"} {
  ap.global parameter @w : !t {dist.layout = "[4:dp, 4]"}
  ap.entry @train {
  }
}

// -----

// expected-warning @+1 {{communication.local_sgd has no effect: there is one replica}}
module attributes {
    dist.mesh = "dp=1",
    dist.strategy = "mesh: 'dp=1' optimizer {type: 'sgd'} communication {local_sgd {}}"} {
  ap.entry @train {
  }
}
