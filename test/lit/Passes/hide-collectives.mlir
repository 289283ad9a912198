// RUN: autopar-opt %s --ap-factorize --ap-complete --ap-sequence --ap-backward --ap-regather \
// RUN:   --ap-optimizer --ap-complete --ap-reshard --ap-hide-collectives --ap-strip-origins | FileCheck %s

// The forward pass has no other matmul, so its collectives are cut into chunks.
// CHECK:      dist.reduce_scatter {{.*}}dist.chunks = 2
// CHECK:      dist.all_gather {{.*}}dist.chunks = 2
// CHECK:      ap.output "loss"

// The saved input is gathered beside the input's gradient, which is scattered beside the weight's.
// CHECK:      %[[INPUT:.*]] = dist.all_gather
// CHECK-NOT:  dist.chunks
// CHECK:      %[[PARTIAL:.*]] = ap.dot "bsn,kn->bsk"
// CHECK:      dist.reduce_scatter %[[PARTIAL]]
// CHECK-NEXT: ap.dot "bsk,bsn->kn" %[[INPUT]]
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "tp=2", dist.strategy =
    "target: 'cuda' mesh: 'tp=2' sequence_parallel: true tp_overlap_chunks: 2 optimizer {type: 'sgd'}"} {
  ap.global input @x : !x
  ap.global parameter @row : !w {dist.axes = "tp,_"}
  ap.global parameter @up : !w {dist.axes = "_,tp"}
  ap.entry @train {
    %x = ap.read @x : !x
    %row = ap.read @row : !w
    %up = ap.read @up : !w
    %a = ap.dot "bsk,kn->bsn" %x, %row : (!x, !w) -> !x
    %h = ap.tanh %a : !x
    %u = ap.dot "bsk,kn->bsn" %h, %up : (!x, !w) -> !x
    %y = ap.mul %u, %u : !x
    %loss = ap.reduce sum %y dims [0, 1, 2] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
