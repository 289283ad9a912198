// The custom form prints as it is written here, but for value names and white space. The generic
// form and bytecode read back as the same module.
// DEFINE: %{normalize} = sed -E "/^ *\/\//d; s/[%][a-z0-9_]+/_/g" | tr -d " \n"
// RUN: autopar-opt %s -o %t.printed
// RUN: cat %s | %{normalize} > %t.written
// RUN: cat %t.printed | %{normalize} | diff %t.written -
// RUN: autopar-opt %s --mlir-print-op-generic | autopar-opt | diff %t.printed -
// RUN: autopar-opt %s --emit-bytecode | autopar-opt | diff %t.printed -

module attributes {dist.mesh = "x=2,y=2", dist.strategy = "seed: 1"} {
  ap.global input @a : tensor<8x4xf32> {dist.axes = "x+y,_"}
  ap.global buffer @b : tensor<8x4xf32> {dist.layout = "[8, 4]"}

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
    %reduced = dist.all_reduce %partial <"[8, 4] partial(x)" -> "[8, 4]"> {reason = "why"}
        : tensor<8x4xf32> -> tensor<8x4xf32>
    %scattered = dist.reduce_scatter %partial <"[8, 4] partial(x)" -> "[8:x, 4]">
        : tensor<8x4xf32> -> tensor<8x4xf32>
    %whole = dist.all_gather %rows <"[8:x, 4]" -> "[8, 4]"> : tensor<8x4xf32> -> tensor<8x4xf32>
    %columns = dist.all_to_all %rows <"[8:x, 4]" -> "[8, 4:x]"> : tensor<8x4xf32> -> tensor<8x4xf32>
    %moved = dist.permute %rows <"[8:x, 4]" -> "[8:y, 4]"> : tensor<8x4xf32> -> tensor<8x4xf32>
    %boxes = dist.exchange %rows <"[8:x, 4]" -> "[2 x 4:x, 4]"> : tensor<8x4xf32> -> tensor<8x4xf32>
  }

  dist.program ranks [0, 2] {
    ap.global input @a : tensor<4x4xf32> {dist.layout = "[8:x, 4]"}
    ap.entry @train {
      %offset = dist.per_rank [0, 4] : tensor<i64>
      %rows = ap.read @a : tensor<4x4xf32>
      %whole = dist.all_gather %rows <"[8:x, 4]" -> "[8, 4]"> : tensor<4x4xf32> -> tensor<8x4xf32>
    }
  }
}
