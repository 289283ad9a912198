// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-partition

ap.entry @train {
  // expected-error @+1 {{is composite; run --ap-decompose first}}
  %0 = ap.uniform {id = 0} : tensor<4xf32>
}

// -----

// expected-error @+1 {{the program is already partitioned}}
module {
  dist.program ranks [0] {}
}

// -----

// expected-error @+1 {{has no layout; run --ap-complete first}}
ap.global input @x : tensor<4xf32>

// -----

ap.global input @x : tensor<4xf32> {dist.layout = "[4]"}
ap.entry @train {
  // expected-error @+1 {{is not resharded; run --ap-complete and --ap-reshard first}}
  %x = ap.read @x : tensor<4xf32>
}

// -----

module attributes {dist.mesh = "a=2"} {
  ap.global input @x : tensor<4xf32> {dist.layout = "[4:a]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[4:a]">} : tensor<4xf32>
    // expected-error @+1 {{takes [4], but is given [4:a]; run --ap-reshard first}}
    ap.output "x", %x {dist.sharding = #dist.sharding<"[4]">} : tensor<4xf32>
  }
}

// -----

module attributes {dist.mesh = "a=2"} {
  ap.global input @x : tensor<4xf32> {dist.layout = "[4:a]"}
  ap.entry @train {
    // expected-error @+1 {{has the layout [4], but its global has [4:a]}}
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[4]">} : tensor<4xf32>
  }
}

// -----

module attributes {dist.mesh = "pp=2"} {
  ap.global parameter @w : tensor<4xf32> {dist.layout = "[4] stages(0)"}
  ap.entry @evaluate {
    // expected-error @+1 {{has the layout [4] stages(1), but its global has [4] stages(0)}}
    %w = ap.read @w {dist.sharding = #dist.sharding<-> "[4] stages(1)">} : tensor<4xf32>
  }
}

// -----

module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    // expected-error @+1 {{is not in the right loop over micro-batches; run --ap-outline first}}
    %rows = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf32> -> tensor<8xf32>
  }
}

// -----

// Only a total may leave a loop.
module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    %y = dist.loop -> tensor<8xf32> {
      %0 = ap.neg %x {dist.sharding = #dist.sharding<"[8]" -> "[8]">} : tensor<8xf32>
      ap.yield %0 : tensor<8xf32>
    }
    // expected-error @+1 {{is not in the right loop over micro-batches}}
    ap.output "y", %y {dist.sharding = #dist.sharding<"[8]">} : tensor<8xf32>
  }
}

// -----

// Only an accumulation may run over time.
module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    dist.loop {
      %part = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf32> -> tensor<8xf32>
      // expected-error @+1 {{is not in the right loop over micro-batches}}
      %all = dist.all_gather %part <"[8:micro]" -> "[8]"> : tensor<8xf32> -> tensor<8xf32>
      ap.yield
    }
  }
}

// -----

// expected-error @+1 {{needs the axis 'micro' to be the first of its mesh}}
module attributes {dist.mesh = "dp=2,micro=2"} {}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  ap.global input @x : !t {dist.layout = "[4]"}
  // expected-error @+1 {{needs a schedule for each stage; run --ap-schedule first}}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[4]">} : !t
    dist.loop {
      dist.task forward 0 {
        %term = dist.unreduce %x <"[4]" -> "[4] partial(micro)"> : !t -> !t
        %sum = dist.all_reduce %term <"[4] partial(micro)" -> "[4]"> : !t -> !t
        ap.yield
      }
      ap.yield
    }
  }
}

// -----

// A value reaches another chunk only by an exchange.
!t = tensor<4xf32>
module attributes {dist.mesh = "micro=2,pp=2"} {
  ap.global input @x : !t {dist.layout = "[4]"}
  ap.entry @train attributes {dist.schedule = [#dist.schedule<"">, #dist.schedule<"">]} {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[4]">} : !t
    dist.loop {
      %term = dist.task forward 0 -> !t {
        %0 = dist.unreduce %x <"[4]" -> "[4] partial(micro)"> : !t -> !t
        ap.yield %0 : !t
      }
      dist.task forward 1 {
        // expected-error @+1 {{takes a value that its task cannot have}}
        %sum = dist.all_reduce %term <"[4] partial(micro)" -> "[4]"> : !t -> !t
        ap.yield
      }
      ap.yield
    }
  }
}
