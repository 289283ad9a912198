// RUN: autopar-opt %s --verify-diagnostics --ap-fuse --ap-overlap --ap-allocate

!t = tensor<4x4xf32>
module attributes {dist.mesh = "micro=2"} {
  dist.program ranks [0] {
    ap.global parameter @w : !t
    ap.entry @train {
      %w = ap.read @w : !t
      %a = ap.dot "mk,kn->mn" %w, %w : (!t, !t) -> !t
      // expected-error @+1 {{needs totals that the entry computes, each apart}}
      %y:2 = dist.repeat 2 from 0 inputs(%w : !t) totals(%a, %a : !t, !t) {
      ^bb0(%term: !t, %sum: !t, %difference: !t):
        %0 = ap.add %sum, %term : !t
        %1 = ap.sub %difference, %term : !t
        ap.yield %0, %1 : !t, !t
      }
      ap.output "sum", %y#0 : !t
      ap.output "difference", %y#1 : !t
    }
  }
}
