// The custom form prints as it is written here, but for value names and white space. The generic
// form and bytecode read back as the same module.
// DEFINE: %{normalize} = sed -E "/^ *\/\//d; s/[%][a-z0-9_]+/_/g" | tr -d " \n"
// RUN: autopar-opt %s -o %t.printed
// RUN: cat %s | %{normalize} > %t.written
// RUN: cat %t.printed | %{normalize} | diff %t.written -
// RUN: autopar-opt %s --mlir-print-op-generic | autopar-opt | diff %t.printed -
// RUN: autopar-opt %s --emit-bytecode | autopar-opt | diff %t.printed -

module attributes {dist.mesh = #dist.mesh<"micro=2,dp=2">} {
  dist.program ranks [0, 1] {
    ap.global buffer @b : tensor<4xf32> {exec.buffers = [#exec.buffer<state 64 bytes 16>]}
    ap.entry @train attributes {exec.activation_bytes = 0 : i64, exec.scratch_bytes = 128 : i64,
                                exec.usage = array<i64: 16, 0, 0, 0>} {
      %b = ap.read @b : tensor<4xf32>
      %token = exec.start(%b, %b : tensor<4xf32>, tensor<4xf32>) {
      ^bb0(%x: tensor<4xf32>, %y: tensor<4xf32>):
        %0 = dist.all_reduce %x <"[4] partial(dp)" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
        %1 = dist.all_reduce %y <"[4] partial(dp)" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
        ap.yield %0, %1 : tensor<4xf32>, tensor<4xf32>
      }
      %sums:2 = exec.wait %token
          {exec.buffers = [#exec.buffer<scratch 0 bytes 16>, #exec.buffer<scratch 16 bytes 16>]}
          : tensor<4xf32>, tensor<4xf32>
      exec.copy %sums#0 to <state 64 bytes 16> : tensor<4xf32>
      dist.repeat 2 from 0 attributes {chunk = 0 : i64, exec.frames = array<i64: 64, 64>} {
        exec.zero <scratch 0 bytes 16 frame 1>
        ap.yield
      }
    }
    exec.expansion @attention {
      ap.global buffer @tensor0 : tensor<4xf32>
      ap.entry @attention {
        exec.zero <workspace 0 bytes 16>
      }
    }
  }
}
