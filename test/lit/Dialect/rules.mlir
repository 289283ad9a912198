// Whole lines are matched, since a rule that is wrongly linear contains the right one.
// RUN: autopar-opt %s --ap-print-rules -o %t 2>&1 | sed -n "s/.*: remark: /rule /p" \
// RUN:   | FileCheck %s --match-full-lines --implicit-check-not="rule {{.*}}"

ap.global parameter @w : tensor<6x4xf32>
ap.global buffer @v : tensor<4xf32>

ap.entry @structure {
  // CHECK: rule -> (a, b)
  %w = ap.read @w : tensor<6x4xf32>
  // CHECK: rule (a, b) ->
  ap.write @w, %w : tensor<6x4xf32>
  // CHECK: rule (a, b) ->
  ap.gradient @w, %w : tensor<6x4xf32>
  // CHECK: rule (_, _) ->
  ap.output "w", %w : tensor<6x4xf32>
  // CHECK: rule (a, b) -> (a, b)
  %fixed = dist.constrain %w "[6, 4]" : tensor<6x4xf32>
  // CHECK: rule (a, b) -> (a, b) linear(0)
  %pending = dist.constrain %w "[6, 4]" keep_partial : tensor<6x4xf32>
  // CHECK: rule -> ()
  %always = ap.constant dense<true> : tensor<i1>
  // CHECK: rule () ->
  ap.then @elementwise if %always {share = 1.0}
}

ap.entry @elementwise {
  // CHECK: rule -> (a)
  %x = ap.read @v : tensor<4xf32>
  // CHECK: rule -> (a)
  %i = ap.iota dim 0 : tensor<4xi64>
  // CHECK: rule (a) -> (a) linear(0)
  %neg = ap.neg %x : tensor<4xf32>
  // CHECK: rule (a) -> (a) linear(0)
  %stop_gradient = ap.stop_gradient %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %abs = ap.abs %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %sign = ap.sign %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %exp = ap.exp %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %expm1 = ap.expm1 %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %log = ap.log %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %log1p = ap.log1p %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %sqrt = ap.sqrt %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %rsqrt = ap.rsqrt %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %tanh = ap.tanh %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %logistic = ap.logistic %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %erf = ap.erf %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %sin = ap.sin %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %cos = ap.cos %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %floor = ap.floor %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %ceil = ap.ceil %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %round = ap.round %x : tensor<4xf32>
  // CHECK: rule (a), (a) -> (a) linear(0, 1)
  %add = ap.add %x, %x : tensor<4xf32>
  // CHECK: rule (a), (a) -> (a) linear(0, 1)
  %sub = ap.sub %x, %x : tensor<4xf32>
  // CHECK: rule (a), (a) -> (a) linear(0) linear(1)
  %mul = ap.mul %x, %x : tensor<4xf32>
  // CHECK: rule (a), (a) -> (a) linear(0)
  %div = ap.div %x, %x : tensor<4xf32>
  // Integer division rounds, so it does not distribute over a sum.
  // CHECK: rule (a), (a) -> (a)
  %rounded = ap.div %i, %i : tensor<4xi64>
  // CHECK: rule (a), (a) -> (a)
  %rem = ap.rem %x, %x : tensor<4xf32>
  // CHECK: rule (a), (a) -> (a)
  %max = ap.max %x, %x : tensor<4xf32>
  // CHECK: rule (a), (a) -> (a)
  %min = ap.min %x, %x : tensor<4xf32>
  // CHECK: rule (a), (a) -> (a)
  %pow = ap.pow %x, %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %not = ap.not %i : tensor<4xi64>
  // CHECK: rule (a), (a) -> (a)
  %and = ap.and %i, %i : tensor<4xi64>
  // CHECK: rule (a), (a) -> (a)
  %or = ap.or %i, %i : tensor<4xi64>
  // CHECK: rule (a), (a) -> (a)
  %xor = ap.xor %i, %i : tensor<4xi64>
  // CHECK: rule (a), (a) -> (a)
  %less = ap.compare lt %x, %x : tensor<4xf32>
  // CHECK: rule (a), (a), (a) -> (a) linear(1, 2)
  %select = ap.select %less, %x, %x : tensor<4xf32>
  // CHECK: rule (a) -> (a)
  %convert = ap.convert %x : tensor<4xf32> -> tensor<4xbf16>
  // CHECK: rule (a) -> (a) linear(0)
  %widen = ap.convert %x : tensor<4xf32> -> tensor<4xf64>
  // CHECK: rule (a) -> (a)
  %after = ap.after %x : tensor<4xf32>
  // CHECK: rule (a), (a) -> (a)
  %philox = ap.philox %i, %i {id = 0, seed = 0} : tensor<4xi64> -> tensor<4xf32>
}

ap.entry @movement {
  // CHECK: rule -> (a, b)
  %x = ap.constant dense<1.0> : tensor<6x4xf32>
  // CHECK: rule -> (_, _)
  %row = ap.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32>
  // CHECK: rule (_, a) -> (b, c, a) linear(0)
  %broadcast = ap.broadcast %row dims [0, 2] : tensor<1x2xf32> -> tensor<3x5x2xf32>
  // CHECK: rule (a, b) -> (b, a) linear(0)
  %transpose = ap.transpose %x dims [1, 0] : tensor<6x4xf32> -> tensor<4x6xf32>
  // CHECK: rule (a, b) -> (a, a, b) linear(0)
  %divided = ap.reshape %x : tensor<6x4xf32> -> tensor<2x3x4xf32>
  // CHECK: rule (a, a) -> (a, a) linear(0)
  %regrouped = ap.reshape %x : tensor<6x4xf32> -> tensor<4x6xf32>
  // CHECK: rule (a, _) -> (a, _) linear(0)
  %slice = ap.slice %x dim 1 start 1 : tensor<6x4xf32> -> tensor<6x2xf32>
  // CHECK: rule (_, a) -> (_, a) linear(0)
  %pad = ap.pad %x dim 0 start 1 : tensor<6x4xf32> -> tensor<8x4xf32>
  // CHECK: rule (a, _), (a, _) -> (a, _) linear(0, 1)
  %concat = ap.concat %x, %slice dim 1 : (tensor<6x4xf32>, tensor<6x2xf32>) -> tensor<6x6xf32>
}

ap.entry @loops {
  // CHECK: rule -> (a, b)
  %w = ap.read @w : tensor<6x4xf32>
  // CHECK: rule -> (a, b)
  %i = ap.iota dim 0 : tensor<2x4xi64>
  // CHECK: rule (b, a) -> (a) linear(0)
  %sum = ap.reduce sum %w dims [0] : tensor<6x4xf32> -> tensor<4xf32>
  // CHECK: rule (a, b) -> (a) max
  %max = ap.reduce max %w dims [1] : tensor<6x4xf32> -> tensor<6xf32>
  // CHECK: rule (a, b) -> (a) min
  %min = ap.reduce min %w dims [1] : tensor<6x4xf32> -> tensor<6xf32>
  // CHECK: rule (a, _) -> (a, _) linear(0)
  %scan = ap.scan %w dim 1 : tensor<6x4xf32>
  // CHECK: rule (a, _) -> (a, _)
  %top_k = ap.top_k %w : tensor<6x4xf32> -> tensor<6x2xi64>
  // CHECK: rule (a, _) -> (a, _)
  %sort = ap.sort %w : tensor<6x4xf32> -> tensor<6x4xi64>
  // CHECK: rule (a, b), (c, b) -> (a, c) linear(0) linear(1)
  %dot = ap.dot "mk,nk->mn" %w, %w : (tensor<6x4xf32>, tensor<6x4xf32>) -> tensor<6x6xf32>
  // CHECK: rule (c, b), (a, b) -> (a, b) linear(0)
  %rows = ap.gather %w[%i] dims [-1, 1] : (tensor<6x4xf32>, tensor<2x4xi64>) -> tensor<2x4xf32>
  // CHECK: rule (a, b), (a, b) -> (c, b) linear(0)
  %table = ap.scatter_add %rows[%i] dims [-1, 1]
      : (tensor<2x4xf32>, tensor<2x4xi64>) -> tensor<6x4xf32>
  // CHECK: rule (a, b) ->
  ap.check_index %i below 6 : tensor<2x4xi64>
}

// The batch, the heads and the queries may be split; the keys and the widths may not.
!q = tensor<2x8x3x4xf32>
!lse = tensor<2x3x8xf32>
ap.entry @attention {
  // CHECK: rule -> (a, b, c, d)
  %q = ap.constant dense<1.0> : !q
  // CHECK: rule -> (a, b)
  %m = ap.constant dense<true> : tensor<2x8xi1>
  // CHECK: rule (a, c, b, _), (a, _, b, _), (a, _, b, _), (a, _) -> (a, c, b, _), (a, b, c)
  %y, %lse = ap.attention %q, %q, %q mask(%m) dims [array<i64: 0, 3>]
      {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q, tensor<2x8xi1>) -> (!q, !lse) {
  ^bb0(%flag: tensor<i1>):
    ap.yield %flag, %flag : tensor<i1>, tensor<i1>
  }
  // CHECK: rule (a, c, b, _), (a, _, b, _), (a, _, b, _), (a, c, b, _), (a, b, c), (a, c, b, _) -> (a, c, b, _), (a, _, b, _), (a, _, b, _)
  %gradients:3 = ap.attention_grad %q, %q, %q, %y, %lse, %q mask() dims []
      {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q, !q, !lse, !q) -> (!q, !q, !q) {
    %true = ap.constant dense<true> : tensor<i1>
    ap.yield %true, %true : tensor<i1>, tensor<i1>
  }
}
