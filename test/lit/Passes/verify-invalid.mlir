// RUN: split-file %s %t
// DEFINE: %{verify} = autopar-opt --split-input-file --verify-diagnostics
// RUN: %{verify} %t/frontend.mlir --ap-verify=after=frontend
// RUN: %{verify} %t/propagation.mlir --ap-verify=after=propagation
// RUN: %{verify} %t/training.mlir --ap-verify=after=training
// RUN: %{verify} %t/spmd.mlir --ap-verify=after=spmd
// RUN: %{verify} %t/exec.mlir --ap-verify=after=exec

// A phase does not require what a later one gives.
// DEFINE: %{accept} = grep -v expected- | autopar-opt --split-input-file --ap-verify=after
// RUN: cat %t/propagation.mlir | %{accept}=frontend
// RUN: cat %t/training.mlir | %{accept}=propagation
// RUN: cat %t/spmd.mlir | %{accept}=training

// The pass finds these faults itself, since no verifier runs between the passes of a compilation.
// RUN: %{verify} %t/ops.mlir --ap-verify=after=frontend --verify-each=false \
// RUN:   --mlir-very-unsafe-disable-verifier-on-parsing

// RUN: echo | not autopar-opt --ap-verify=after=smpd 2>&1 | FileCheck %s
// CHECK: error: unknown phase 'smpd'; did you mean 'spmd'?

//--- ops.mlir
#forward = #ap.origin<forward>
module attributes {ap.origin = #forward} {
  ap.entry @train attributes {ap.origin = #forward} {
    // expected-error @+1 {{has no ap.origin, which its module requires}}
    %0 = ap.iota dim 0 : tensor<4xi64>
  }
}

// -----

// Equal ops are verified once, so the second must not pass for the first.
!t = tensor<4xf32>
module attributes {dist.mesh = "tp=2"} {
  ap.global input @x : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %0 = ap.exp %x {dist.sharding = #dist.sharding<"[4:tp]" -> "[4:tp]">} : !t
    // expected-error @+1 {{has layouts that break its rule (a) -> (a)}}
    %1 = ap.exp %x {dist.sharding = #dist.sharding<"[4:tp]" -> "[4]">} : !t
  }
}

//--- frontend.mlir
ap.entry @train {
  // expected-error @+1 {{is composite; run --ap-decompose first}}
  %0 = ap.uniform {id = 0} : tensor<4xf32>
}

//--- propagation.mlir
// expected-error @+1 {{has no layout; run --ap-complete first}}
ap.global input @x : tensor<4xf32>

// -----

ap.global input @x : tensor<4xf32> {dist.layout = "[4]"}
ap.entry @train {
  %x = ap.read @x {dist.sharding = #dist.sharding<-> "[4]">} : tensor<4xf32>
  // expected-error @+1 {{has no layouts}}
  %y = ap.exp %x : tensor<4xf32>
}

//--- training.mlir
ap.global parameter @w : tensor<4xf32> {dist.layout = "[4]"}
ap.entry @train {
  %w = ap.read @w {dist.sharding = #dist.sharding<-> "[4]">} : tensor<4xf32>
  // expected-error @+1 {{has no update; run --ap-optimizer first}}
  ap.gradient @w, %w {dist.sharding = #dist.sharding<"[4]">} : tensor<4xf32>
}

//--- spmd.mlir
module attributes {dist.mesh = "tp=2"} {
  ap.global input @x : tensor<4xf32> {dist.layout = "[4:tp]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[4:tp]">} : tensor<4xf32>
    // expected-error @+1 {{takes [4], but is given [4:tp]; run --ap-reshard first}}
    ap.output "x", %x {dist.sharding = #dist.sharding<"[4]">} : tensor<4xf32>
  }
}

// -----

module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    // expected-error @+1 {{is not in the right loop over micro-batches; run --ap-outline first}}
    %part = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf32> -> tensor<8xf32>
  }
}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  ap.global input @x : !t {dist.layout = "[4]"}
  // expected-error @+1 {{needs a schedule for each stage; run --ap-schedule first}}
  ap.entry @train attributes {dist.schedule = [#dist.schedule<"F0.0 F0.1">]} {}
}

//--- exec.mlir
!t = tensor<4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.entry @train {
      %x = ap.constant dense<1.0> : !t
      // expected-error @+1 {{is in no exec.start}}
      %y = dist.all_reduce %x <"[4] partial(dp)" -> "[4]"> : !t -> !t
    }
  }
}

// -----

!t = tensor<4x4xf32>
dist.program ranks [0] {
  ap.entry @train {
    %x = ap.constant dense<1.0> : !t
    // expected-error @+1 {{has no buffer of its result's size}}
    %y = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t
  }
}

// -----

!t = tensor<4x4xf32>
dist.program ranks [0] {
  ap.entry @train {
    %x = ap.constant dense<1.0> : !t
    // expected-error @+1 {{has no buffer of its result's size}}
    %y = ap.dot "mk,kn->mn" %x, %x {exec.buffers = [#exec.buffer<scratch 0 bytes 32>]}
        : (!t, !t) -> !t
  }
}
