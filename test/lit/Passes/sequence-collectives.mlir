// RUN: autopar-opt %s --ap-parallelize | FileCheck %s --implicit-check-not=dist.all_reduce \
// RUN:   --implicit-check-not=dist.reduce_scatter --implicit-check-not=dist.all_gather

// Under sequence parallelism a split embedding is reduce-scattered, although several ops use it.
// The gradients of a gathered or scattered value add up before they travel. Only the loss is
// all-reduced.
// CHECK-LABEL: ap.entry @train
// CHECK: dist.reduce_scatter {{.*}}ap.gather leaves
// CHECK: dist.all_gather
// CHECK: dist.all_reduce %{{.*}} <"[] partial(tp)" -> "[]">
// CHECK: dist.all_gather
// CHECK: dist.reduce_scatter {{.*}}ap.add leaves
// CHECK: dist.all_gather
// CHECK-LABEL: ap.entry @evaluate
// CHECK: dist.reduce_scatter {{.*}}ap.gather leaves
// CHECK: dist.all_gather
// CHECK: dist.all_reduce %{{.*}} <"[] partial(tp)" -> "[]">
!ids = tensor<2x8xi64>
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "tp=2",
    dist.strategy = "mesh: 'tp=2' optimizer {type: 'sgd'} sequence_parallel: true"} {
  ap.global input @ids : !ids
  ap.global parameter @table : !w {dist.axes = "tp,_"}
  ap.global parameter @up : !w {dist.axes = "tp,_"}
  ap.global parameter @gate : !w {dist.axes = "tp,_"}
  ap.entry @train {
    %ids = ap.read @ids : !ids
    %table = ap.read @table : !w
    %up = ap.read @up : !w
    %gate = ap.read @gate : !w
    %x = ap.embedding %table, %ids : (!w, !ids) -> !x
    %square = ap.mul %x, %x : !x
    %h = ap.add %x, %square : !x
    %u = ap.linear %h, %up : (!x, !w) -> !x
    %g = ap.linear %h, %gate : (!x, !w) -> !x
    %y = ap.mul %u, %g : !x
    %loss = ap.reduce sum %y dims [0, 1, 2] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
