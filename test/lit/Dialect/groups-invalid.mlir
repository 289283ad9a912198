// RUN: autopar-opt %s --split-input-file --verify-diagnostics

!t = tensor<4xf32>
ap.entry @train {
  // expected-error @+1 {{needs a region that takes its operands and yields its results}}
  %y = dist.loop -> !t {
    ap.yield
  }
}

// -----

ap.entry @train {
  dist.loop {
    // expected-error @+1 {{expects parent op 'ap.entry'}}
    dist.loop {
      ap.yield
    }
    ap.yield
  }
}

// -----

!t = tensor<4xf32>
ap.entry @train {
  %x = ap.constant dense<1.0> : !t
  // expected-error @+1 {{has tasks, so all its ops must be in one}}
  dist.loop {
    dist.task forward 0 {
      ap.yield
    }
    %y = ap.neg %x : !t
    ap.yield
  }
}

// -----

ap.entry @train {
  // expected-error @+1 {{expects parent op 'dist.loop'}}
  dist.task forward 0 {
    ap.yield
  }
}

// -----

ap.entry @train {
  dist.loop {
    // expected-error @+1 {{whose value is non-negative}}
    dist.task forward -1 {
      ap.yield
    }
    ap.yield
  }
}

// -----

ap.entry @train {
  dist.loop {
    // expected-error @+1 {{[forward, backward, weights]}}
    dist.task weight 0 {
      ap.yield
    }
    ap.yield
  }
}

// -----

!t = tensor<4xf32>
ap.entry @train {
  %x = ap.constant dense<1.0> : !t
  dist.loop {
    // expected-error @+1 {{needs a region that takes its operands and yields its results}}
    dist.task forward 0 {
      ap.yield %x : !t
    }
    ap.yield
  }
}

// -----

ap.entry @train {
  // expected-error @+1 {{needs one collective for each operand, all of one kind}}
  dist.bucket() : () -> () {
    ap.yield
  }
}

// -----

!t = tensor<4xf32>
ap.entry @train {
  %x = ap.constant dense<1.0> : !t
  // expected-error @+1 {{needs one collective for each operand, all of one kind}}
  %s = dist.bucket(%x) : (!t) -> !t {
  ^bb0(%a: !t):
    %0 = ap.neg %a : !t
    ap.yield %0 : !t
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "dp=2"} {
  ap.entry @train {
    %x = ap.constant dense<1.0> : !t
    // expected-error @+1 {{needs one collective for each operand, all of one kind}}
    %s:2 = dist.bucket(%x, %x) : (!t, !t) -> (!t, !t) {
    ^bb0(%a: !t, %b: !t):
      %0 = dist.all_reduce %a <"[4] partial(dp)" -> "[4]"> : !t -> !t
      %1 = dist.all_gather %b <"[4:dp]" -> "[4]"> : !t -> !t
      ap.yield %0, %1 : !t, !t
    }
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "dp=2"} {
  ap.entry @train {
    %x = ap.constant dense<1.0> : !t
    // expected-error @+1 {{must yield their results in order}}
    %s:2 = dist.bucket(%x, %x) : (!t, !t) -> (!t, !t) {
    ^bb0(%a: !t, %b: !t):
      %0 = dist.all_reduce %a <"[4] partial(dp)" -> "[4]"> : !t -> !t
      %1 = dist.all_reduce %b <"[4] partial(dp)" -> "[4]"> : !t -> !t
      ap.yield %1, %0 : !t, !t
    }
  }
}
