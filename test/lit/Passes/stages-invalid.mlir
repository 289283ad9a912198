// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-stages

!t = tensor<4x4xf32>
// expected-error @+1 {{can be cut into, which is 2: a stage can start at 'b'}}
module attributes {dist.mesh = "pp=3", dist.strategy = "mesh: 'pp=3'"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{2 stages of 2 chunks each are more than the model can be cut into}}
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2' pipeline {schedule: 'zb-v'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{which is 1: it has no second matmul with weights of its own}}
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{'c' names no module or weight that works on activations}}
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2' pipeline {cuts: 'c'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{the model starts with 'a', so the first stage would be empty}}
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2' pipeline {cuts: 'a'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{'b' and 'v' start at the same place}}
module attributes {dist.mesh = "pp=3", dist.strategy = "mesh: 'pp=3' pipeline {cuts: ['b', 'v']}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
  }
}

// -----

!t = tensor<4x4xf32>
// expected-warning @+1 {{with one micro-batch the 2 stages take turns}}
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
  }
}

// -----

// expected-warning @+1 {{pipeline has no effect: the mesh has one stage}}
module attributes {dist.mesh = "pp=1", dist.strategy = "mesh: 'pp=1' pipeline {}"} {}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{takes a forward program that is not yet cut}}
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    ap.gradient @w, %w : !t
  }
}

// -----

!t = tensor<4x4xf32>
// expected-error @+1 {{takes a forward program that is not yet cut}}
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %a = ap.dot "mk,kn->mn" %x, %u {ap.origin = #ap.origin<forward, module = "a", chunk = 0>}
        : (!t, !t) -> !t
  }
}

// -----

// expected-error @+1 {{takes a forward program}}
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {}

// -----

// expected-error @+1 {{the module's mesh is not the strategy's}}
module attributes {dist.mesh = "pp=3", dist.strategy = "mesh: 'pp=2'"} {}

// -----

module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.entry @train {
    // expected-error @+1 {{is composite; run --ap-decompose first}}
    %0 = ap.uniform {id = 0} : tensor<4xf32>
  }
}
