// One unreduced gradient feeds two all-reduces, of which the second is in a bucket. That one must
// not work in place while the first is under way: the steps are those of a run that waits at once.
// RUN: rm -rf %t && mkdir %t && cd %t && autopar-opt %s | %random-data
// RUN: autopar-opt %s --ap-parallelize | FileCheck %s
// RUN: autopar compile %s -o model
// DEFINE: %{train} = autopar-run model --weights weights --batches batches --steps 200
// RUN: env AUTOPAR_EAGER_WAIT=1 %{train} > eager
// RUN: %{train} | diff eager -

// CHECK: dist.all_reduce %[[TERM:[0-9#]+]] <"[4, 4] partial(sep, dp)" -> "[4, 4] partial(dp)">
// CHECK: dist.all_reduce %[[TERM]] {{.*}} -> "[4, 4]"> {dist.bucket = [[BUCKET:[0-9]+]]
// CHECK-NEXT: dist.all_reduce {{.*}} {dist.bucket = [[BUCKET]]
!x = tensor<4x2x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.strategy =
    "mesh: 'sep=2,dp=2' micro_batches: 2 optimizer {type: 'sgd'} communication {local_sgd {}}"} {
  ap.global input @x : !x
  ap.global parameter @u : !w
  ap.global parameter @v : !w
  ap.entry @train {
    %x = ap.read @x : !x
    %u = ap.read @u : !w
    %v = ap.read @v : !w
    %shared = ap.tanh %u : !w
    %first = ap.linear %x, %u : (!x, !w) -> !x
    %a = ap.linear %first, %shared : (!x, !w) -> !x
    %sum = ap.add %v, %shared : !w
    %b = ap.linear %a, %sum : (!x, !w) -> !x
    %c = ap.linear %b, %sum : (!x, !w) -> !x
    %y = ap.sin %c : !x
    %loss = ap.reduce sum %y dims [0, 1, 2] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
