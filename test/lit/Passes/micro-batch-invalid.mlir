// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-micro-batch

// expected-warning @+1 {{micro_batches=2 has no effect: no input has more than one row}}
module attributes {dist.strategy = "micro_batches: 2"} {
  ap.global input @x : tensor<1x4xf32>
  ap.entry @train {
  }
}

// -----

// expected-error @+1 {{the program is already split into micro-batches}}
module attributes {dist.mesh = "micro=2", dist.strategy = "micro_batches: 2"} {
  ap.entry @train {
  }
}
