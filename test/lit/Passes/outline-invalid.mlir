// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-outline

module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    // expected-error @+1 {{is not resharded; run --ap-complete and --ap-reshard first}}
    %x = ap.read @x : tensor<8xf32>
  }
}

// -----

module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    // expected-error @+1 {{is a loop already}}
    dist.loop {
      %rows = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf32> -> tensor<8xf32>
      ap.yield
    }
  }
}

// -----

module attributes {dist.mesh = "micro=2"} {
  ap.global input @x : tensor<8xf32> {dist.layout = "[8]"}
  ap.entry @train {
    %x = ap.read @x {dist.sharding = #dist.sharding<-> "[8]">} : tensor<8xf32>
    %rows = dist.slice %x <"[8]" -> "[8:micro]"> : tensor<8xf32> -> tensor<8xf32>
    %ids = ap.convert %rows {dist.sharding = #dist.sharding<"[8:micro]" -> "[8:micro]">}
        : tensor<8xf32> -> tensor<8xi64>
    // expected-error @+1 {{would run once per micro-batch; run --ap-checks first}}
    ap.check_index %ids below 9 {dist.sharding = #dist.sharding<"[8:micro]">} : tensor<8xi64>
  }
}
