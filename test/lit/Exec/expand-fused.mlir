// RUN: echo "target: 'cuda'" > %t
// RUN: autopar-opt %s --split-input-file --ap-parallelize=strategy=%t --ap-fuse --ap-expand \
// RUN:   --ap-strip-origins | autopar-opt --split-input-file | FileCheck %s

// Causal and window terms are options of the call. Padding is a bias with one row for each sample,
// and the keys have one head.
// CHECK-LABEL: dist.program
// CHECK: = ap.attention {{.*}}exec.fused = @[[FUSED:[a-z_.0-9]+]]
// CHECK: exec.expansion @[[FUSED]] {
// CHECK: exec.fused_attention {{.*}} bias({{.*}}) {causal, {{.*}} window = 3 : i64}
// CHECK-SAME: (tensor<2x16x4x8xbf16>, tensor<2x16x1x8xbf16>, tensor<2x16x1x8xbf16>, tensor<2x1x1x16xbf16>)
!q = tensor<2x4x16x8xbf16>
!k = tensor<2x1x16x8xbf16>
!i = tensor<2x1x16x16xi64>
!m = tensor<2x1x16x16xi1>
ap.global input @q : !q
ap.global input @k : !k
ap.global input @present : tensor<2x16xi1>
ap.entry @evaluate {
  %q = ap.read @q : !q
  %k = ap.read @k : !k
  %present = ap.read @present : tensor<2x16xi1>
  %padding = ap.broadcast %present dims [0, 3] : tensor<2x16xi1> -> !m
  %query = ap.iota dim 2 : !i
  %key = ap.iota dim 3 : !i
  %three = ap.constant dense<3> : !i
  %distance = ap.sub %query, %key : !i
  %window = ap.compare lt %distance, %three : !i
  %mask = ap.and %window, %padding : !m
  %y = ap.sdpa %q, %k, %k mask(%mask) {causal} : (!q, !k, !k, !m) -> !q
  ap.output "y", %y : !q
}

// -----

// Dropout's mask would be 32 times the size of the queries, so it is written for two blocks. The
// first leaves out the later keys, and the causal term is part of each one's bias.
// CHECK-LABEL: dist.program
// CHECK: exec.fused_attention {{.*}} bias({{.*}}) kept({{.*}}) {keep_scale = 2.0
// CHECK-SAME: tensor<1x1x128x128xbf16>, tensor<1x4x128x128xbf16>)
// CHECK: exec.fused_attention {{.*}} tensor<1x1x128x256xbf16>, tensor<1x4x128x256xbf16>)
// CHECK-NOT: exec.fused_attention
!q = tensor<1x4x256x8xbf16>
ap.global input @q : !q
ap.entry @evaluate {
  %q = ap.read @q : !q
  %y = ap.sdpa %q, %q, %q {causal, rate = 0.5} : (!q, !q, !q) -> !q
  ap.output "y", %y : !q
}
