// RUN: autopar-opt %s --split-input-file --verify-diagnostics

!t = tensor<4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      %x = ap.constant dense<1.0> : !t
      // expected-error @+1 {{needs exactly one exec.wait, in its own block and task}}
      %token = exec.start(%x : !t) {
      ^bb0(%a: !t):
        %0 = dist.all_reduce %a <"[4] partial(dp)" -> "[4]"> : !t -> !t
        ap.yield %0 : !t
      }
    }
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      %x = ap.constant dense<1.0> : !t
      // expected-error @+1 {{needs exactly one exec.wait, in its own block and task}}
      %token = exec.start(%x : !t) {
      ^bb0(%a: !t):
        %0 = dist.all_reduce %a <"[4] partial(dp)" -> "[4]"> : !t -> !t
        ap.yield %0 : !t
      }
      %y = exec.wait %token : !t
      %z = exec.wait %token : !t
    }
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,dp=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      dist.repeat 2 from 0 attributes {chunk = 0} {
        %x = ap.constant dense<1.0> : !t
        // expected-error @+1 {{needs exactly one exec.wait, in its own block and task}}
        %token = exec.start(%x : !t) {
        ^bb0(%a: !t):
          %0 = dist.all_reduce %a <"[4] partial(dp)" -> "[4]"> : !t -> !t
          ap.yield %0 : !t
        }
        dist.suspend
        %y = exec.wait %token : !t
        ap.yield
      }
    }
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      %x = ap.constant dense<1.0> : !t
      %token = exec.start(%x : !t) {
      ^bb0(%a: !t):
        %0 = dist.all_reduce %a <"[4] partial(dp)" -> "[4]"> : !t -> !t
        ap.yield %0 : !t
      }
      // expected-error @+1 {{needs the types of the collectives' results}}
      %y = exec.wait %token : tensor<8xf32>
    }
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      %x = ap.constant dense<1.0> : !t
      // expected-error @+1 {{needs one collective for each operand, all of one kind}}
      %token = exec.start(%x : !t) {
      ^bb0(%a: !t):
        %0 = ap.neg %a : !t
        ap.yield %0 : !t
      }
      %y = exec.wait %token : !t
    }
  }
}

// -----

!t = tensor<4xf32>
// expected-error @+1 {{cannot have the attribute exec.buffers = []}}
ap.global buffer @b : !t {exec.buffers = []}

// -----

!t = tensor<4xf32>
// expected-error @+1 {{cannot have the attribute exec.buffers}}
ap.global buffer @b : !t {exec.buffers = #exec.buffer<state 0 bytes 16>}

// -----

// expected-error @+1 {{cannot have the attribute exec.scratch}}
ap.entry @train attributes {exec.scratch = 64} {}

// -----

ap.entry @train {
  // expected-error @+1 {{expected 'bytes'}}
  exec.zero <scratch 0>
}

// -----

!t = tensor<2x8x4x16xf32>
ap.global input @x : !t
ap.entry @evaluate {
  %x = ap.read @x : !t
  // expected-error @+1 {{needs 4-D tensors of one 16-bit type}}
  %y:2 = exec.fused_attention %x, %x, %x {keep_scale = 1.0, scale = 0.5, window = 0}
      : (!t, !t, !t) -> (!t, tensor<2x4x8xf32>)
}

// -----

!t = tensor<2x8x4x16xbf16>
ap.global input @x : !t
ap.entry @evaluate {
  %x = ap.read @x : !t
  // expected-error @+1 {{to be causal for a window}}
  %y:2 = exec.fused_attention %x, %x, %x {keep_scale = 1.0, scale = 0.5, window = 3}
      : (!t, !t, !t) -> (!t, tensor<2x4x8xf32>)
}

// -----

!t = tensor<2x8x4x16xbf16>
ap.global input @x : !t
ap.entry @evaluate {
  %x = ap.read @x : !t
  // expected-error @+1 {{needs the saved tensors and the results of ap.attention or its gradient}}
  %y = exec.fused_attention %x, %x, %x {keep_scale = 1.0, scale = 0.5, window = 0}
      : (!t, !t, !t) -> !t
}

// -----

!t = tensor<8x8xbf16>
ap.global input @x : !t
ap.entry @evaluate {
  %x = ap.read @x : !t
  // expected-error @+1 {{has an operand or a result that does not suit its epilogue}}
  %y = exec.fused_matmul "kn,km->nm" %x, %x lhs_sums : (!t, !t) -> !t
}

// -----

!t = tensor<8x8xf32>
ap.global input @x : !t
ap.global input @ids : tensor<8xi64>
ap.entry @evaluate {
  %x = ap.read @x : !t
  %ids = ap.read @ids : tensor<8xi64>
  // expected-error @+1 {{needs a limit and an addend that suit its result}}
  %y = exec.add_rows %x[%ids] {limit = 9} : (!t, tensor<8xi64>) -> !t
}

// -----

!t = tensor<8xf32>
ap.global input @x : !t
ap.entry @evaluate {
  %x = ap.read @x : !t
  // expected-error @+1 {{needs a result with the elements of its operands}}
  %y = exec.join %x, %x : (!t, !t) -> !t
}

// -----

!t = tensor<8xf32>
ap.global input @x : !t
ap.entry @evaluate {
  %x = ap.read @x : !t
  %y = exec.batch(%x) : (!t) -> !t {
  ^bb0(%a: !t):
    // expected-error @+1 {{is no fusion of the batch's arguments}}
    %0 = ap.exp %a : !t
    ap.yield %0 : !t
  }
}
