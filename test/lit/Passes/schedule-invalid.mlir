// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-schedule

module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.entry @train {
    // expected-error @+1 {{is in a task that the strategy's schedule does not have}}
    %0 = ap.iota dim 0 {dist.loop = "F2"} : tensor<8xi64>
  }
}

// -----

// 1F1B has no task for the weights' gradients.
module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.entry @train {
    // expected-error @+1 {{is in a task that the strategy's schedule does not have}}
    %0 = ap.iota dim 0 {dist.loop = "W0"} : tensor<8xi64>
  }
}

// -----

// expected-error @+1 {{the link from F1.0 to F0.0 must lead to a later task}}
module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.entry @train {
    %0 = ap.iota dim 0 {dist.loop = "F1"} : tensor<8xi64>
    %1 = dist.exchange %0 <"[8] stages(1)" -> "[8] stages(0)"> {dist.loop = "F0"}
        : tensor<8xi64> -> tensor<8xi64>
  }
}

// -----

// expected-error @+1 {{the module's mesh is not the strategy's}}
module attributes {dist.mesh = "pp=3", dist.strategy = "mesh: 'pp=2'"} {}
