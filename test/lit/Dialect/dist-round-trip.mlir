// The custom form prints as it is written here, but for value names and white space. The generic
// form and bytecode read back as the same module.
// DEFINE: %{normalize} = sed -E "/^ *\/\//d; s/[%][a-z0-9_]+/_/g" | tr -d " \n"
// RUN: autopar-opt %s -o %t.printed
// RUN: cat %s | %{normalize} > %t.written
// RUN: cat %t.printed | %{normalize} | diff %t.written -
// RUN: autopar-opt %s --mlir-print-op-generic | autopar-opt | diff %t.printed -
// RUN: autopar-opt %s --emit-bytecode | autopar-opt | diff %t.printed -

module attributes {dist.mesh = #dist.mesh<"micro=2,pp=2,x=2,y=2">,
                   dist.strategy = #dist.strategy<"seed: 1">} {
  ap.global input @a : tensor<8x4xf32> {dist.axes = "x+y,_"}
  ap.global buffer @b : tensor<8x4xf32> {dist.layout = "[8, 4]"}
  ap.global parameter @w : tensor<8xf32>
      {dist.gradient_layout = #dist.layout<"[8]">, dist.layout = #dist.layout<"[8]">,
       dist.update_layout = #dist.layout<"[8:x]">}

  ap.entry @train {
    %b = ap.read @b {dist.sharding = #dist.sharding<-> "[8, 4]">} : tensor<8x4xf32>
    %sum = ap.add %b, %b {dist.sharding = #dist.sharding<"[8, 4]", "[8, 4]" -> "[8, 4]">}
        : tensor<8x4xf32>
    ap.write @b, %sum {dist.sharding = #dist.sharding<"[8, 4]">} : tensor<8x4xf32>

    %fixed = dist.constrain %b "[8:x, 4]" : tensor<8x4xf32>
    %pending = dist.constrain %b "[2 x 4:y, 4]" keep_partial : tensor<8x4xf32>
    %rows = dist.slice %b <"[8, 4]" -> "[8:x, 4]"> : tensor<8x4xf32> -> tensor<8x4xf32>
    %partial = dist.unreduce %b <"[8, 4]" -> "[8, 4] partial(x)">
        : tensor<8x4xf32> -> tensor<8x4xf32>
    %reduced = dist.all_reduce %partial <"[8, 4] partial(x)" -> "[8, 4]">
        {dist.communicator = 0 : i64, reason = "why"}
        : tensor<8x4xf32> -> tensor<8x4xf32>
    %scattered = dist.reduce_scatter %partial <"[8, 4] partial(x)" -> "[8:x, 4]">
        : tensor<8x4xf32> -> tensor<8x4xf32>
    %whole = dist.all_gather %rows <"[8:x, 4]" -> "[8, 4]"> : tensor<8x4xf32> -> tensor<8x4xf32>
    %columns = dist.all_to_all %rows <"[8:x, 4]" -> "[8, 4:x]"> : tensor<8x4xf32> -> tensor<8x4xf32>
    %moved = dist.permute %rows <"[8:x, 4]" -> "[8:y, 4]"> : tensor<8x4xf32> -> tensor<8x4xf32>
    %terms = dist.reinterpret %partial <"[8, 4] partial(x)" -> "[2:x, 8, 4]">
        : tensor<8x4xf32> -> tensor<2x8x4xf32>
    %boxes = dist.exchange %rows <"[8:x, 4]" -> "[2 x 4:x, 4]"> : tensor<8x4xf32> -> tensor<8x4xf32>
  }

  ap.entry @groups {
    %x = ap.constant dense<1.000000e+00> : tensor<f32>
    %sum = dist.loop -> tensor<f32> {
      %total = dist.all_reduce %x <"[] partial(micro)" -> "[]"> : tensor<f32> -> tensor<f32>
      ap.yield %total : tensor<f32>
    }
    %sums:2 = dist.bucket(%x, %sum) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>) {
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %0 = dist.all_reduce %a <"[] partial(x)" -> "[]"> : tensor<f32> -> tensor<f32>
      %1 = dist.all_reduce %b <"[] partial(x)" -> "[]"> : tensor<f32> -> tensor<f32>
      ap.yield %0, %1 : tensor<f32>, tensor<f32>
    }
  }

  ap.entry @evaluate attributes {dist.bubble = 2.500000e-01 : f64, dist.schedule = [
      #dist.schedule<"F0.0 send0.0 wait0.0 B0.0 W0.0">,
      #dist.schedule<"recv0.0 wait0.0 F1.0 copy1.0">]} {
    dist.loop {
      %first = dist.task forward 0 -> tensor<8xi64> {
        %0 = ap.iota dim 0 {dist.sharding = #dist.sharding<-> "[8] stages(0)">} : tensor<8xi64>
        ap.yield %0 : tensor<8xi64>
      }
      dist.task backward 0 {
        ap.yield
      }
      dist.task weights 0 {
        ap.yield
      }
      ap.yield
    }
  }

  dist.program ranks [0, 2] {
    ap.global input @a : tensor<4x4xf32> {dist.layout = "[8:x, 4]"}
    ap.entry @train {
      %offset = dist.per_rank [0, 4] : tensor<i64>
      %rows = ap.read @a : tensor<4x4xf32>
      %whole = dist.all_gather %rows <"[8:x, 4]" -> "[8, 4]"> : tensor<4x4xf32> -> tensor<8x4xf32>
      %sum = dist.repeat 2 from 0 inputs(%rows : tensor<4x4xf32>) totals(%rows : tensor<4x4xf32>) {
      ^bb0(%term: tensor<4x4xf32>, %total: tensor<4x4xf32>):
        %start = dist.per_rank [0, 4, 2, 6] : tensor<i64>
        %next = ap.add %total, %term : tensor<4x4xf32>
        ap.yield %next : tensor<4x4xf32>
      }
    }
    ap.entry @evaluate {
      dist.repeat 2 from 0 attributes {chunk = 0 : i64} {
        %ones = ap.constant dense<1.000000e+00> : tensor<4xf32>
        dist.send 0, %ones <"[4] stages(0)" -> "[4] stages(1)"> : tensor<4xf32>
        dist.suspend
        %back = dist.receive 1 <"[4] stages(1)" -> "[4] stages(0)"> : tensor<4xf32>
        dist.suspend
        ap.yield
      }
    }
  }
}
