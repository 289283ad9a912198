// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-schedule

module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.entry @train {
    dist.loop {
      dist.task forward 2 {
        // expected-error @+1 {{is in a task that the strategy's schedule does not have}}
        %0 = ap.iota dim 0 : tensor<8xi64>
        ap.yield
      }
      ap.yield
    }
  }
}

// -----

// 1F1B has no task for the weights' gradients.
module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.entry @train {
    dist.loop {
      dist.task weights 0 {
        // expected-error @+1 {{is in a task that the strategy's schedule does not have}}
        %0 = ap.iota dim 0 : tensor<8xi64>
        ap.yield
      }
      ap.yield
    }
  }
}

// -----

// expected-error @+1 {{the link from F1.0 to F0.0 must lead to a later task}}
module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.entry @train {
    dist.loop {
      %late = dist.task forward 1 -> tensor<8xi64> {
        %0 = ap.iota dim 0 : tensor<8xi64>
        ap.yield %0 : tensor<8xi64>
      }
      dist.task forward 0 {
        %0 = dist.exchange %late <"[8] stages(1)" -> "[8] stages(0)">
            : tensor<8xi64> -> tensor<8xi64>
        ap.yield
      }
      ap.yield
    }
  }
}

// -----

// expected-error @+1 {{the module's mesh is not the strategy's}}
module attributes {dist.mesh = "pp=3", dist.strategy = "mesh: 'pp=2'"} {}
