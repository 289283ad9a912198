// RUN: autopar-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{the size of axis 'x' must be a whole number}}
module attributes {dist.mesh = "x=0"} {}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  // expected-error @+1 {{cannot have the attribute dist.layuot}}
  ap.global input @a : tensor<4xf32> {dist.layuot = "[4]"}
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  // expected-error @+1 {{needs one entry in its axes for each dimension}}
  ap.global input @a : tensor<4xf32> {dist.axes = "x,_"}
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  // expected-error @+1 {{'x,x' uses the axis 'x' twice}}
  ap.global input @a : tensor<4x4xf32> {dist.axes = "x,x"}
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  // expected-error @+1 {{unknown axis 'z' in mesh}}
  ap.global input @a : tensor<4xf32> {dist.layout = "[4:z]"}
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  // expected-error @+1 {{cannot be partial}}
  ap.global input @a : tensor<4xf32> {dist.layout = "[4] partial(x)"}
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  // expected-error @+1 {{has the layout [8:x] for 'tensor<4xf32>'}}
  ap.global input @a : tensor<4xf32> {dist.layout = "[8:x]"}
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  // Rank 2 holds 2 elements.
  dist.program ranks [0, 2] {
    // expected-error @+1 {{has the layout [5:x] for 'tensor<3xf32>'}}
    ap.global input @a : tensor<3xf32> {dist.layout = "[5:x]"}
  }
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{needs one layout for each operand and each result}}
  %0 = ap.exp %v {dist.sharding = #dist.sharding<"[4]">} : tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+2 {{has the layout [5] for 'tensor<4xf32>'}}
  // expected-error @+1 {{has layouts that do not fit its types}}
  %0 = ap.exp %v {dist.sharding = #dist.sharding<"[5]" -> "[5]">} : tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{has layouts that break its rule (a) -> (a)}}
  %0 = ap.exp %v {dist.sharding = #dist.sharding<"[4:x]" -> "[4:y]">} : tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // A partial sum cannot pass through an op that is not linear.
  // expected-error @+1 {{has layouts that break its rule (a) -> (a)}}
  %0 = ap.exp %v {dist.sharding = #dist.sharding<"[4] partial(x)" -> "[4] partial(x)">}
      : tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{fixes splits only; its layout cannot be partial or name stages}}
  %0 = dist.constrain %v "[4] partial(x)" : tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  // expected-error @+1 {{needs one or more ranks in [0, 4)}}
  dist.program ranks [4] {}
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  dist.program ranks [0, 1] {
    // expected-error @+1 {{needs one value for each rank of the dist.program around it}}
    %0 = dist.per_rank [7] : tensor<i64>
  }
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{cannot turn [4:x] into [4]}}
  %0 = dist.slice %v <"[4:x]" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{cannot turn [4] into [4:x]}}
  %0 = dist.unreduce %v <"[4]" -> "[4:x]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{cannot turn [4:x] into [4]}}
  %0 = dist.all_reduce %v <"[4:x]" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{cannot turn [4] into [4:x]}}
  %0 = dist.all_gather %v <"[4]" -> "[4:x]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{cannot turn [4] partial(x) into [4:y]}}
  %0 = dist.reduce_scatter %v <"[4] partial(x)" -> "[4:y]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{cannot turn [4:x] into [4]}}
  %0 = dist.all_to_all %v <"[4:x]" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2,y=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{cannot turn [4:x] into [4]}}
  %0 = dist.permute %v <"[4:x]" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "sep=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{needs a dist.shift between equal layouts}}
  %0 = dist.permute %v <"[4]" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "sep=2"} {
  %v = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{cannot turn [4:sep] into [4:sep]}}
  %0 = dist.permute %v <"[4:sep]" -> "[4:sep]"> {dist.shift = 1} : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2"} {
  // expected-error @+1 {{needs its ranks in ascending order, each once}}
  dist.program ranks [1, 1] {
    ap.entry @train {}
  }
}

// -----

// Time is not a rank.
module attributes {dist.mesh = "micro=2,x=2"} {
  // expected-error @+1 {{needs one or more ranks in [0, 2)}}
  dist.program ranks [2] {
    ap.entry @train {}
  }
}

// -----

module attributes {dist.mesh = "x=2"} {
  %x = ap.constant dense<0.0> : tensor<4xf32>
  // expected-error @+1 {{changes the size of rank 0's shard}}
  %0 = dist.reinterpret %x <"[4]" -> "[4:x]"> : tensor<4xf32> -> tensor<4xf32>
}

// -----

module attributes {dist.mesh = "x=2"} {
  // expected-error @+1 {{needs a dist.update_layout with the shape of its dist.layout}}
  ap.global parameter @w : tensor<4xf32> {dist.layout = "[4]", dist.update_layout = "[6:x]"}
}

// -----

module attributes {dist.mesh = "x=2"} {
  // expected-error @+1 {{cannot have the attribute dist.taps}}
  %0 = ap.iota dim 0 {dist.taps = -1} : tensor<4xi64>
}

// -----

module attributes {dist.mesh = "x=2"} {
  // expected-error @+1 {{cannot have the attribute dist.communicator}}
  %0 = ap.iota dim 0 {dist.communicator = 0} : tensor<4xi64>
}

// -----

module attributes {dist.mesh = "micro=2,x=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      %zero = ap.constant dense<0.0> : tensor<f32>
      // expected-error @+1 {{needs one or more of the micro-batches [0, 2)}}
      %0 = dist.repeat 2 from 1 totals(%zero : tensor<f32>) {
      ^bb0(%total: tensor<f32>):
        ap.yield %total : tensor<f32>
      }
    }
  }
}

// -----

module attributes {dist.mesh = "micro=2,x=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      %zero = ap.constant dense<0.0> : tensor<f32>
      // expected-error @+1 {{needs a region that takes its operands and yields its totals}}
      %0 = dist.repeat 2 from 0 totals(%zero : tensor<f32>) {
      ^bb0(%total: tensor<f32>):
        ap.yield
      }
    }
  }
}

// -----

module attributes {dist.mesh = "micro=2,x=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      %zero = ap.constant dense<0.0> : tensor<f32>
      %0 = dist.repeat 2 from 0 totals(%zero : tensor<f32>) {
      ^bb0(%total: tensor<f32>):
        // expected-error @+1 {{needs one value for each rank}}
        %offset = dist.per_rank [0, 4] : tensor<i64>
        ap.yield %total : tensor<f32>
      }
    }
  }
}

// -----

ap.entry @train {
  %zero = ap.constant dense<0.0> : tensor<f32>
  // expected-error @+1 {{must stand in an entry of a dist.program}}
  %0 = dist.repeat 1 from 0 totals(%zero : tensor<f32>) {
  ^bb0(%total: tensor<f32>):
    ap.yield %total : tensor<f32>
  }
}

// -----

module attributes {dist.mesh = "micro=2,pp=2"} {
  dist.program ranks [1] {
    ap.entry @train {
      // expected-error @+1 {{may suspend at most twice, and only if it has a chunk}}
      dist.repeat 2 from 0 attributes {chunk = 1} {
        dist.suspend
        dist.suspend
        dist.suspend
        ap.yield
      }
    }
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  dist.program ranks [1] {
    ap.entry @train {
      %zero = ap.constant dense<0.0> : !t
      // expected-error @+1 {{may suspend at most twice, and only if it has a chunk}}
      %0 = dist.repeat 2 from 0 totals(%zero : !t) {
      ^bb0(%total: !t):
        dist.suspend
        ap.yield %total : !t
      }
    }
  }
}

// -----

ap.entry @train {
  // expected-error @+1 {{expects parent op 'dist.repeat'}}
  dist.suspend
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  dist.program ranks [0] {
    ap.entry @train {
      %zero = ap.constant dense<0.0> : !t
      %0 = dist.repeat 2 from 0 totals(%zero : !t) {
      ^bb0(%total: !t):
        // expected-error @+1 {{must stand in a chunk of a pipeline}}
        dist.send 0, %total <"[4] stages(0)" -> "[4] stages(1)"> : !t
        ap.yield %total : !t
      }
    }
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  dist.program ranks [1] {
    ap.entry @train {
      dist.repeat 2 from 0 attributes {chunk = 1} {
        // expected-error @+1 {{needs a source and a target layout}}
        %0 = dist.receive 0 <-> "[4] stages(1)"> : !t
        ap.yield
      }
    }
  }
}

// -----

// The first stage does not hold the target.
!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  dist.program ranks [0] {
    ap.entry @train {
      dist.repeat 2 from 0 attributes {chunk = 1} {
        // expected-error @+1 {{has the layout [4] stages(1) for}}
        %0 = dist.receive 0 <"[4] stages(0)" -> "[4] stages(1)"> : !t
        ap.yield
      }
    }
  }
}

// -----

// An op has all its tensors on the same stages.
module attributes {dist.mesh = "pp=2"} {
  ap.entry @train {
    %0 = ap.iota dim 0 : tensor<4xi64>
    // expected-error @+1 {{has layouts that break its rule}}
    %1 = ap.not %0 {dist.sharding = #dist.sharding<"[4] stages(0)" -> "[4] stages(1)">}
        : tensor<4xi64>
  }
}

// -----

module attributes {dist.mesh = "pp=2"} {
  // expected-error @+1 {{cannot have the attribute dist.schedule}}
  ap.entry @train attributes {dist.schedule = "F0.0"} {}
}

// -----

module attributes {dist.mesh = "pp=2"} {
  // expected-error @+1 {{cannot have the attribute dist.bubble}}
  ap.entry @train attributes {dist.bubble = "none"} {}
}
