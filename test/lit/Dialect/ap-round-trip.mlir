// The custom form prints as it is written here, but for value names and white space. The generic
// form and bytecode read back as the same module.
// DEFINE: %{normalize} = sed -E "/^ *\/\//d; s/[%][a-z0-9_]+/_/g" | tr -d " \n"
// RUN: autopar-opt %s -o %t.printed
// RUN: cat %s | %{normalize} > %t.written
// RUN: cat %t.printed | %{normalize} | diff %t.written -
// RUN: autopar-opt %s --mlir-print-op-generic | autopar-opt | diff %t.printed -
// RUN: autopar-opt %s --emit-bytecode | autopar-opt | diff %t.printed -

module {
  ap.global input @x : tensor<2x4xf32>
  ap.global argument @rate : tensor<f64> {default_value = 5.000000e-01 : f64}
  ap.global parameter @w : tensor<6x4xf32> {names = ["embed.weight", "head.weight"], trained}
  ap.global frozen @half : tensor<4xf16>
  ap.global buffer @mean : tensor<4xf32>
  ap.global constant @bytes : tensor<4xui8>
  ap.global optimizer @moment : tensor<4xbf16>
  ap.global counter @steps : tensor<i64>
  ap.global optimizer @w.master : tensor<6x4xf32> {ap.state = #ap.state<master of @w>}
  ap.global optimizer @w.before_merge : tensor<6x4xf32>
      {ap.state = #ap.state<before_merge of @w>}
  ap.global optimizer @w.gradient_sum : tensor<6x4xf32>
      {ap.state = #ap.state<gradient_sum of @w>}
  ap.global optimizer @w.velocity : tensor<6x4xf32> {ap.state = #ap.state<velocity of @w>}
  ap.global optimizer @w.held : tensor<6x4xf32> {ap.state = #ap.state<held of @w>}
  ap.global optimizer @w.momentum : tensor<6x4xf32> {ap.state = #ap.state<momentum of @w>}
  ap.global optimizer @w.exp_avg : tensor<6x4xf32> {ap.state = #ap.state<exp_avg of @w>}
  ap.global optimizer @w.exp_avg_sq : tensor<6x4xf32> {ap.state = #ap.state<exp_avg_sq of @w>}
  ap.global counter @w.step : tensor<i64> {ap.state = #ap.state<step of @w>}

  ap.entry @origins attributes {ap.origin = #ap.origin<forward>} {
    %i = ap.iota dim 0 {ap.origin = #ap.origin<update, chunk = 0>} : tensor<4xi64>
    %j = ap.neg %i {ap.origin =
        #ap.origin<backward, module = "h.0.attn", block = "h.0", chunk = 1, checkpoint = 0>}
        : tensor<4xi64>
  }

  ap.entry @structure {
    %w = ap.read @w : tensor<6x4xf32>
    %mean = ap.read @mean : tensor<4xf32>
    %fused = ap.fusion(%mean) rows 0 stages [0] : (tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%a: tensor<4xf32>):
      %e = ap.exp %a : tensor<4xf32>
      ap.yield %e : tensor<4xf32>
    }
    ap.write @mean, %fused : tensor<4xf32>
    ap.gradient @w, %w : tensor<6x4xf32>
    ap.gradient @w, %w {is_direction} : tensor<6x4xf32>
    ap.output "mean", %mean : tensor<4xf32>
    %again = ap.after %mean : tensor<4xf32>
    %always = ap.constant dense<true> : tensor<i1>
    ap.then @elementwise if %always {share = 2.500000e-01 : f64}
  }

  ap.entry @elementwise {
    %x = ap.read @x : tensor<2x4xf32>
    %i = ap.iota dim 1 : tensor<2x4xi64>
    %neg = ap.neg %x : tensor<2x4xf32>
    %abs = ap.abs %x : tensor<2x4xf32>
    %sign = ap.sign %x : tensor<2x4xf32>
    %exp = ap.exp %x : tensor<2x4xf32>
    %expm1 = ap.expm1 %x : tensor<2x4xf32>
    %log = ap.log %x : tensor<2x4xf32>
    %log1p = ap.log1p %x : tensor<2x4xf32>
    %sqrt = ap.sqrt %x : tensor<2x4xf32>
    %rsqrt = ap.rsqrt %x : tensor<2x4xf32>
    %tanh = ap.tanh %x : tensor<2x4xf32>
    %logistic = ap.logistic %x : tensor<2x4xf32>
    %erf = ap.erf %x : tensor<2x4xf32>
    %sin = ap.sin %x : tensor<2x4xf32>
    %cos = ap.cos %x : tensor<2x4xf32>
    %floor = ap.floor %x : tensor<2x4xf32>
    %ceil = ap.ceil %x : tensor<2x4xf32>
    %round = ap.round %x : tensor<2x4xf32>
    %stop_gradient = ap.stop_gradient %x : tensor<2x4xf32>
    %straight_through = ap.straight_through %x, %x : tensor<2x4xf32>
    %add = ap.add %x, %x : tensor<2x4xf32>
    %sub = ap.sub %x, %x : tensor<2x4xf32>
    %mul = ap.mul %x, %x : tensor<2x4xf32>
    %div = ap.div %x, %x : tensor<2x4xf32>
    %rem = ap.rem %x, %x : tensor<2x4xf32>
    %max = ap.max %x, %x : tensor<2x4xf32>
    %min = ap.min %x, %x : tensor<2x4xf32>
    %pow = ap.pow %x, %x : tensor<2x4xf32>
    %not = ap.not %i : tensor<2x4xi64>
    %and = ap.and %i, %i : tensor<2x4xi64>
    %or = ap.or %i, %i : tensor<2x4xi64>
    %xor = ap.xor %i, %i : tensor<2x4xi64>
    %eq = ap.compare eq %x, %x : tensor<2x4xf32>
    %ne = ap.compare ne %x, %x : tensor<2x4xf32>
    %lt = ap.compare lt %x, %x : tensor<2x4xf32>
    %le = ap.compare le %x, %x : tensor<2x4xf32>
    %gt = ap.compare gt %x, %x : tensor<2x4xf32>
    %ge = ap.compare ge %x, %x : tensor<2x4xf32>
    %select = ap.select %lt, %x, %x : tensor<2x4xf32>
    %convert = ap.convert %x : tensor<2x4xf32> -> tensor<2x4xi16>
    %philox = ap.philox %i, %i {id = 3 : i64, seed = -1 : i64} : tensor<2x4xi64> -> tensor<2x4xf32>
  }

  ap.entry @movement {
    %x = ap.read @x : tensor<2x4xf32>
    %constant = ap.constant dense<[1, -2]> : tensor<2xi32>
    %broadcast = ap.broadcast %x dims [0, 2] : tensor<2x4xf32> -> tensor<2x3x4xf32>
    %transpose = ap.transpose %x dims [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
    %reshape = ap.reshape %x : tensor<2x4xf32> -> tensor<8xf32>
    %slice = ap.slice %x dim 1 start 1 : tensor<2x4xf32> -> tensor<2x2xf32>
    %pad = ap.pad %x dim 1 start 1 : tensor<2x4xf32> -> tensor<2x7xf32>
    %concat = ap.concat %x, %slice dim 1 : (tensor<2x4xf32>, tensor<2x2xf32>) -> tensor<2x6xf32>
  }

  ap.entry @loops {
    %x = ap.read @x : tensor<2x4xf32>
    %w = ap.read @w : tensor<6x4xf32>
    %i = ap.iota dim 0 : tensor<2x4xi64>
    %sum = ap.reduce sum %x dims [0, 1] : tensor<2x4xf32> -> tensor<f32>
    %max = ap.reduce max %x dims [0] : tensor<2x4xf32> -> tensor<4xf32>
    %min = ap.reduce min %x dims [1] : tensor<2x4xf32> -> tensor<2xf32>
    %scan = ap.scan %x dim 1 : tensor<2x4xf32>
    %reverse = ap.scan %x dim 1 reverse : tensor<2x4xf32>
    %sort = ap.sort %i : tensor<2x4xi64> -> tensor<2x4xi64>
    %largest = ap.sort %x descending : tensor<2x4xf32> -> tensor<2x3xi64>
    %top_k = ap.top_k %x : tensor<2x4xf32> -> tensor<2x3xi64>
    %dot = ap.dot "mk,nk->mn" %x, %w : (tensor<2x4xf32>, tensor<6x4xf32>) -> tensor<2x6xf32>
    %rows = ap.gather %w[%i] dims [-1, 1] : (tensor<6x4xf32>, tensor<2x4xi64>) -> tensor<2x4xf32>
    %table = ap.scatter_add %x[%i] dims [-1, 1]
        : (tensor<2x4xf32>, tensor<2x4xi64>) -> tensor<6x4xf32>
    %last = ap.scatter_max %i[%i] dims [-1, 1]
        : (tensor<2x4xi64>, tensor<2x4xi64>) -> tensor<6x4xi64>
    ap.check_index %i below 6 {subject = "the model"} : tensor<2x4xi64>
    %equal = ap.compare eq %x, %x : tensor<2x4xf32>
    ap.assert %equal, "x is NaN" : tensor<2x4xi1>
  }

  ap.entry @attention {
    %x = ap.constant dense<1.000000e+00> : tensor<1x2x2x2xf32>
    %m = ap.constant dense<true> : tensor<2xi1>
    %y, %lse = ap.attention %x, %x, %x bias(%x) mask(%m) dims [array<i64: 3>]
        {keep_scale = 1.000000e+00 : f64, scale = 5.000000e-01 : f64}
        : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>,
           tensor<2xi1>) -> (tensor<1x2x2x2xf32>, tensor<1x2x2xf32>) {
    ^bb0(%flag: tensor<i1>):
      ap.yield %flag, %flag : tensor<i1>, tensor<i1>
    }
    %dq, %dk, %dv = ap.attention_grad %x, %x, %x, %y, %lse, %x mask() dims []
        {keep_scale = 1.000000e+00 : f64, scale = 5.000000e-01 : f64}
        : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>,
           tensor<1x2x2xf32>, tensor<1x2x2x2xf32>)
        -> (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>) {
      %true = ap.constant dense<true> : tensor<i1>
      ap.yield %true, %true : tensor<i1>, tensor<i1>
    }
  }

  ap.entry @composite {
    %x = ap.read @x : tensor<2x4xf32>
    %w = ap.read @w : tensor<6x4xf32>
    %v = ap.read @mean : tensor<4xf32>
    %b = ap.constant dense<0.000000e+00> : tensor<6xf32>
    %i = ap.iota dim 0 : tensor<2xi64>
    %relu = ap.relu %x : tensor<2x4xf32>
    %silu = ap.silu %x : tensor<2x4xf32>
    %gelu = ap.gelu %x {approximate} : tensor<2x4xf32>
    %elu = ap.elu %x {alpha = 5.000000e-01 : f64} : tensor<2x4xf32>
    %atan = ap.atan %x : tensor<2x4xf32>
    %mod = ap.mod %i, %i : tensor<2xi64>
    %norm = ap.vector_norm %x dims [1] {order = 1.000000e+00 : f64}
        : tensor<2x4xf32> -> tensor<2xf32>
    %argmax = ap.argmax %x dim 1 {last} : tensor<2x4xf32> -> tensor<2xi64>
    %scatter = ap.scatter %v, %norm[%i] dims [-1]
        : (tensor<4xf32>, tensor<2xf32>, tensor<2xi64>) -> tensor<4xf32>
    %softmax = ap.softmax %x dim 1 : tensor<2x4xf32>
    %log_softmax = ap.log_softmax %x dim 0 : tensor<2x4xf32>
    %dropout = ap.dropout %x {id = 0 : i64, rate = 2.500000e-01 : f64} : tensor<2x4xf32>
    %uniform = ap.uniform {id = 1 : i64} : tensor<2x4xf32>
    %linear = ap.linear %x, %w : (tensor<2x4xf32>, tensor<6x4xf32>) -> tensor<2x6xf32>
    %affine = ap.linear %x, %w, %b
        : (tensor<2x4xf32>, tensor<6x4xf32>, tensor<6xf32>) -> tensor<2x6xf32>
    %embedding = ap.embedding %w, %i {padding_index = 5 : i64}
        : (tensor<6x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
    %layer_norm = ap.layer_norm %x, %v, %v {eps = 1.250000e-01 : f64}
        : (tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
    %rms_norm = ap.rms_norm %x, %v : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
    %batch_norm = ap.batch_norm %x, %v, %v, %v, %v
        : (tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
        -> tensor<2x4xf32>
    %group_norm = ap.group_norm %x, %v, %v {groups = 2 : i64}
        : (tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
    %nll = ap.nll_loss sum %x, %i, %v
        : (tensor<2x4xf32>, tensor<2xi64>, tensor<4xf32>) -> tensor<f32>
    %mean = ap.cross_entropy mean %x, %i : (tensor<2x4xf32>, tensor<2xi64>) -> tensor<f32>
    %each = ap.cross_entropy none %x, %i
        {ignore_index = 0 : i64, label_smoothing = 1.250000e-01 : f64}
        : (tensor<2x4xf32>, tensor<2xi64>) -> tensor<2xf32>
    %q = ap.reshape %x : tensor<2x4xf32> -> tensor<1x2x2x2xf32>
    %m = ap.constant dense<true> : tensor<1x1x1x2xi1>
    %sdpa = ap.sdpa %q, %q, %q mask(%m) bias(%q) {causal}
        : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x1x1x2xi1>,
           tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>
  }
}
