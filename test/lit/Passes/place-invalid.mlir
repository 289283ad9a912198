// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-place

module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    // expected-error @+1 {{is not resharded; run --ap-complete and --ap-reshard first}}
    %x = ap.read @x : tensor<8xf32>
  }
}

// -----

module attributes {dist.mesh = "micro=2,pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    // expected-error @+1 {{is not in the right loop over micro-batches; run --ap-outline first}}
    %rows = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf32> -> tensor<8xf32>
  }
}

// -----

module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  // expected-error @+1 {{has a layout on the pipeline axis, which only --ap-place may give}}
  ap.global parameter @w : tensor<8xf32> {dist.layout = "[8] stages(1)"}
}

// -----

// expected-error @+1 {{the module's mesh is not the strategy's}}
module attributes {dist.mesh = "pp=3", dist.strategy = "mesh: 'pp=2'"} {}
