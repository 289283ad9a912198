// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-bucket

module attributes {dist.mesh = "dp=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    // expected-error @+1 {{is not resharded; run --ap-complete and --ap-reshard first}}
    %x = ap.read @x : tensor<8xf32>
  }
}

// -----

// expected-warning @+2 {{communication has no effect: no gradient is reduced}}
// expected-warning @+1 {{communication.fp32_allreduce has no effect: without amp}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} communication {fp32_allreduce: false}"} {
  ap.entry @train {
  }
}

// -----

// expected-warning @+2 {{communication has no effect: no gradient is reduced}}
// expected-warning @+1 {{hierarchical_allreduce has no effect: all ranks are on one node}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} communication {hierarchical_allreduce: true}"} {
  ap.entry @train {
  }
}

// -----

// expected-warning @+2 {{communication has no effect: no gradient is reduced}}
// expected-warning @+1 {{no gradient's all-reduce runs both within and across nodes}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} communication {hierarchical_allreduce: true ranks_per_machine: 1}"} {
  ap.entry @train {
  }
}

// -----

// expected-warning @+2 {{communication has no effect: no gradient is reduced}}
// expected-warning @+1 {{nccl_comm_num has no effect: all ranks are on one node}}
module attributes {
    dist.mesh = "dp=2",
    dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} communication {nccl_comm_num: 2}"} {
  ap.entry @train {
  }
}
