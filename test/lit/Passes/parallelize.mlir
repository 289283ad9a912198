// RUN: autopar-opt %s --split-input-file --ap-parallelize --ap-strip-origins | FileCheck %s \
// RUN:   --implicit-check-not="= dist.{{all_|reduce_scatter|permute|exchange}}"

// The gradients of the input of Q, K and V add before one all-reduce, so attention costs one each
// way.
// CHECK: ap.entry @train
// CHECK: dist.all_reduce {{.*}}<"[2, 4] partial(tp)" -> "[2, 4]"> {reason = "ap.dot leaves
// CHECK: dist.all_reduce {{.*}}<"[2, 4] partial(tp)" -> "[2, 4]"> {reason = "ap.add leaves
// CHECK: ap.entry @evaluate
// CHECK: dist.all_reduce
!x = tensor<2x4xf32>
!w = tensor<6x4xf32>
!h = tensor<2x6xf32>
module attributes {
  dist.strategy = "mesh: 'tp=2' layouts {key: '[qkv]' value: 'tp,_'} optimizer {type: 'sgd'}"
} {
  ap.global parameter @x : !x {dist.layout = "[2, 4]"}
  ap.global parameter @q : !w
  ap.global parameter @k : !w
  ap.global parameter @v : !w
  ap.global parameter @out : tensor<4x6xf32>
  ap.entry @train {
    %x = ap.read @x : !x
    %q = ap.read @q : !w
    %k = ap.read @k : !w
    %v = ap.read @v : !w
    %out = ap.read @out : tensor<4x6xf32>
    %query = ap.linear %x, %q : (!x, !w) -> !h
    %key = ap.linear %x, %k : (!x, !w) -> !h
    %value = ap.linear %x, %v : (!x, !w) -> !h
    %score = ap.mul %query, %key : !h
    %mixed = ap.mul %score, %value : !h
    %y = ap.linear %mixed, %out : (!h, tensor<4x6xf32>) -> !x
    %squashed = ap.tanh %y : !x
    %loss = ap.reduce sum %squashed dims [0, 1] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Three rows on four ranks: the rank that has none keeps every collective, and still updates.
// CHECK: dist.program ranks [0, 1, 2]
// CHECK:   ap.entry @train
// CHECK-DAG: dist.all_reduce {{.*}}<"[] partial(dp)"
// CHECK-DAG: dist.all_reduce {{.*}}<"[4] partial(dp)"
// CHECK:   ap.entry @evaluate
// CHECK:     dist.all_reduce {{.*}}<"[] partial(dp)"
// CHECK: dist.program ranks [3]
// CHECK:   ap.entry @train
// CHECK-DAG: dist.all_reduce {{.*}}<"[] partial(dp)"
// CHECK-DAG: dist.all_reduce {{.*}}<"[4] partial(dp)"
// CHECK:     ap.write @w
// CHECK:   ap.entry @evaluate
// CHECK:     dist.all_reduce {{.*}}<"[] partial(dp)"
module attributes {dist.strategy = "mesh: 'dp=4' optimizer {type: 'sgd'}"} {
  ap.global input @x : tensor<3x4xf32>
  ap.global parameter @w : tensor<4xf32>
  ap.entry @train {
    %x = ap.read @x : tensor<3x4xf32>
    %w = ap.read @w : tensor<4xf32>
    %y = ap.dot "mk,k->m" %x, %w : (tensor<3x4xf32>, tensor<4xf32>) -> tensor<3xf32>
    %loss = ap.reduce sum %y dims [0] : tensor<3xf32> -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Cross entropy over split classes reduces a few numbers per sample, and never gathers the logits.
// CHECK: dist.program ranks [0, 1]
// CHECK: dist.all_reduce {{.*}}<"[8] partial_max(tp)"
// CHECK: dist.all_reduce {{.*}}<"[8] partial(tp)"
// CHECK: dist.all_reduce {{.*}}<"[] partial(tp)"
module attributes {dist.strategy = "mesh: 'tp=2' layouts {key: 'logits' value: '_,tp'}"} {
  ap.global input @logits : tensor<8x100xf32>
  ap.global input @labels : tensor<8xi64>
  ap.entry @evaluate {
    %logits = ap.read @logits : tensor<8x100xf32>
    %labels = ap.read @labels : tensor<8xi64>
    %loss = ap.cross_entropy mean %logits, %labels : (tensor<8x100xf32>, tensor<8xi64>) -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
