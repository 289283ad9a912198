// RUN: autopar-opt %s --split-input-file --ap-decompose --ap-strip-origins | FileCheck %s

// A linear layer is a product and a broadcast bias.
// CHECK-DAG: %[[PRODUCT:.*]] = ap.dot "ak,nk->an"
// CHECK-DAG: %[[BIAS:.*]] = ap.broadcast %{{.*}} dims [1]
// CHECK: ap.add %[[PRODUCT]], %[[BIAS]]
ap.global input @x : tensor<2x4xf32>
ap.global parameter @w : tensor<6x4xf32>
ap.global parameter @b : tensor<6xf32>
ap.entry @train {
  %x = ap.read @x : tensor<2x4xf32>
  %w = ap.read @w : tensor<6x4xf32>
  %b = ap.read @b : tensor<6xf32>
  %y = ap.linear %x, %w, %b : (tensor<2x4xf32>, tensor<6x4xf32>, tensor<6xf32>) -> tensor<2x6xf32>
  ap.output "y", %y : tensor<2x6xf32>
}

// -----

// A softmax of bf16 computes in f32, and its maximum has no gradient.
// CHECK: %[[WIDE:.*]] = ap.convert {{.*}} -> tensor<2x4xf32>
// CHECK: %[[STOPPED:.*]] = ap.stop_gradient %[[WIDE]]
// CHECK: ap.reduce max %[[STOPPED]] dims [1]
// CHECK: ap.exp {{.*}} tensor<2x4xf32>
// CHECK: ap.convert {{.*}} -> tensor<2x4xbf16>
ap.global input @x : tensor<2x4xbf16>
ap.entry @train {
  %x = ap.read @x : tensor<2x4xbf16>
  %y = ap.softmax %x dim 1 : tensor<2x4xbf16>
  ap.output "y", %y : tensor<2x4xbf16>
}

// -----

// Cross entropy checks its labels, and picks their logits by a mask so that the classes can split.
// CHECK: ap.check_index %{{.*}} below 5
// CHECK-NOT: ap.gather
// CHECK: %[[CLASS:.*]] = ap.iota dim 1
// CHECK: %[[IS_LABEL:.*]] = ap.compare eq %[[CLASS]]
// CHECK: %[[PICKED:.*]] = ap.select %[[IS_LABEL]]
// CHECK: ap.reduce sum %[[PICKED]] dims [1]
ap.global input @logits : tensor<2x5xf32>
ap.global input @labels : tensor<2xi64>
ap.entry @train {
  %logits = ap.read @logits : tensor<2x5xf32>
  %labels = ap.read @labels : tensor<2xi64>
  %loss = ap.cross_entropy mean %logits, %labels : (tensor<2x5xf32>, tensor<2xi64>) -> tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}

// -----

// An embedding is a gather, and each id is checked once.
// CHECK: %[[IDS:.*]] = ap.read @ids
// CHECK-DAG: ap.check_index %[[IDS]] below 9 : tensor<2xi64>
// CHECK-DAG: ap.gather {{.*}} dims [-1, 1]
ap.global input @ids : tensor<2xi64>
ap.global parameter @table : tensor<9x4xf32>
ap.entry @train {
  %ids = ap.read @ids : tensor<2xi64>
  %table = ap.read @table : tensor<9x4xf32>
  %y = ap.embedding %table, %ids : (tensor<9x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
  ap.output "y", %y : tensor<2x4xf32>
}

// -----

// Dropout draws from the strategy's seed and a counter that each step advances.
// CHECK: ap.global counter @ap.steps
// CHECK: ap.philox {{.*}} {id = 3 : i64, seed = 7 : i64}
// CHECK: ap.write @ap.steps
module attributes {dist.strategy = "seed: 7"} {
  ap.global input @x : tensor<4xf32>
  ap.entry @train {
    %x = ap.read @x : tensor<4xf32>
    %y = ap.dropout %x {id = 3, rate = 0.5} : tensor<4xf32>
    ap.output "y", %y : tensor<4xf32>
  }
}

// -----

// Dropout at rate 0 leaves nothing behind.
// CHECK: ap.global input @x
// CHECK-NEXT: ap.entry
// CHECK-NEXT: ap.read
// CHECK-NEXT: ap.output
ap.global input @x : tensor<4xf32>
ap.entry @train {
  %x = ap.read @x : tensor<4xf32>
  %y = ap.dropout %x {id = 3, rate = 0.0} : tensor<4xf32>
  ap.output "y", %y : tensor<4xf32>
}

// -----

// Causal attention needs no tensor of the scores' shape.
// CHECK-NOT: 8x8x
// CHECK: ap.attention {{.*}} scale = 5.000000e-01
// CHECK-NOT: 8x8x
// CHECK: ap.compare ge {{.*}} : tensor<i64>
!q = tensor<2x3x8x4xf32>
ap.global input @q : !q
ap.entry @train {
  %q = ap.read @q : !q
  %y = ap.sdpa %q, %q, %q {causal} : (!q, !q, !q) -> !q
  ap.output "y", %y : !q
}

// -----

// An assertion becomes a check that none of its elements fails, unless that is known.
// CHECK: %[[OK:.*]] = ap.read @ok
// CHECK: %[[FAILURES:.*]] = ap.select %[[OK]]
// CHECK-NEXT: ap.check_index %[[FAILURES]] below 1 {message = "not ok"}
// CHECK-NOT: ap.check_index
ap.global input @ok : tensor<4xi1>
ap.entry @evaluate {
  %ok = ap.read @ok : tensor<4xi1>
  ap.assert %ok, "not ok" : tensor<4xi1>
  %true = ap.constant dense<true> : tensor<4xi1>
  ap.assert %true, "never" : tensor<4xi1>
}

// -----

// A function of bf16 computes in f32, and rounds once.
// CHECK: ap.convert {{.*}} -> tensor<4xf32>
// CHECK-NOT: bf16
// CHECK: ap.log1p {{.*}} tensor<4xf32>
// CHECK: ap.convert {{.*}} -> tensor<4xbf16>
ap.global input @x : tensor<4xbf16>
ap.entry @train {
  %x = ap.read @x : tensor<4xbf16>
  %y = ap.softplus %x : tensor<4xbf16>
  ap.output "y", %y : tensor<4xbf16>
}

// -----

// Batch norm in training shares its mean and its centred input with the variance.
// CHECK: ap.reduce sum
// CHECK: %[[CENTRED:.*]] = ap.sub
// CHECK: ap.mul %[[CENTRED]], %[[CENTRED]]
// CHECK: ap.reduce sum
// CHECK-NOT: ap.{{reduce|sub}}
// CHECK: ap.mul %[[CENTRED]],
ap.global input @x : tensor<2x4xf32>
ap.global parameter @w : tensor<4xf32>
ap.entry @train {
  %x = ap.read @x : tensor<2x4xf32>
  %w = ap.read @w : tensor<4xf32>
  %count = ap.constant dense<2.0> : tensor<4xf32>
  %sum = ap.reduce sum %x dims [0] : tensor<2x4xf32> -> tensor<4xf32>
  %mean = ap.div %sum, %count : tensor<4xf32>
  %variance = ap.variance %x dims [0] : tensor<2x4xf32> -> tensor<4xf32>
  %y = ap.batch_norm %x, %mean, %variance, %w, %w
      : (tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
      -> tensor<2x4xf32>
  ap.output "y", %y : tensor<2x4xf32>
}
