// RUN: autopar-opt %s --split-input-file --verify-diagnostics

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
%q = ap.constant dense<0.0> : !q
%wide = ap.constant dense<0.0> : tensor<1x2x2x2xf64>
// expected-error @+1 {{needs 4-D tensors of 'f32', not 'tensor<1x2x2x2xf64>'}}
%0:2 = ap.attention %q, %wide, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, tensor<1x2x2x2xf64>, !q) -> (!q, !lse) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs a log_sum_exp of 'f32'}}
%0:2 = ap.attention %q, %q, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q) -> (!q, tensor<1x2x2xf16>) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
%odd = ap.constant dense<0.0> : !odd
// expected-error @+1 {{needs a key of shape [1, 3, 2, 2]}}
%0:2 = ap.attention %q, %odd, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !odd, !q) -> (!q, !lse) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
%odd = ap.constant dense<0.0> : !odd
// expected-error @+1 {{needs a value of shape [1, 2, 2, 2]}}
%0:2 = ap.attention %q, %q, %odd mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !odd) -> (!q, !lse) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs an output of shape [1, 2, 2, 2]}}
%0:2 = ap.attention %q, %q, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q) -> (!odd, !lse) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs a log_sum_exp of shape [1, 2, 2]}}
%0:2 = ap.attention %q, %q, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q) -> (!q, !q) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
%odd = ap.constant dense<0.0> : !odd
// expected-error @+1 {{needs a bias of shape [1, 2, 2, 2]}}
%0:2 = ap.attention %q, %q, %q bias(%odd) mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q, !odd) -> (!q, !lse) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
%b = ap.constant dense<true> : tensor<4xi1>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs one list of dims and one region argument per mask input}}
%0:2 = ap.attention %q, %q, %q mask(%b) dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q, tensor<4xi1>) -> (!q, !lse) {
^bb0(%flag: tensor<i1>):
  ap.yield %flag, %flag : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
%b = ap.constant dense<true> : tensor<4xi1>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs mask dims that are -1, or distinct and below 4}}
%0:2 = ap.attention %q, %q, %q mask(%b) dims [array<i64: 4>]
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q, tensor<4xi1>) -> (!q, !lse) {
^bb0(%flag: tensor<i1>):
  ap.yield %flag, %flag : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
%b = ap.constant dense<true> : tensor<4xi1>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs a mask input of shape [2], but has 'tensor<4xi1>'}}
%0:2 = ap.attention %q, %q, %q mask(%b) dims [array<i64: 3>]
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q, tensor<4xi1>) -> (!q, !lse) {
^bb0(%flag: tensor<i1>):
  ap.yield %flag, %flag : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
%i = ap.constant dense<0> : tensor<2xi64>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs each region argument to be one element of its mask input}}
%0:2 = ap.attention %q, %q, %q mask(%i) dims [array<i64: 3>]
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q, tensor<2xi64>) -> (!q, !lse) {
^bb0(%flag: tensor<i1>):
  ap.yield %flag, %flag : tensor<i1>, tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs a region that yields two booleans: attended and kept}}
%0:2 = ap.attention %q, %q, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q) -> (!q, !lse) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true : tensor<i1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
%q = ap.constant dense<0.0> : !q
%0:2 = ap.attention %q, %q, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q) -> (!q, !lse) {
  // expected-error @+1 {{is in a mask, which may hold only elementwise ops on scalars}}
  %true = ap.constant dense<true> : tensor<2xi1>
  ap.yield %true, %true : tensor<2xi1>, tensor<2xi1>
}

// -----

!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
%lse = ap.constant dense<0.0> : !lse
// expected-error @+1 {{needs each gradient to have the type of its tensor}}
%0:3 = ap.attention_grad %q, %q, %q, %q, %lse, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0} : (!q, !q, !q, !q, !lse, !q) -> (!q, !odd, !q) {
  %true = ap.constant dense<true> : tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}

// -----

// The rule that checks the layouts presumes a valid mask.
!q = tensor<1x2x2x2xf32>
!lse = tensor<1x2x2xf32>
%q = ap.constant dense<0.0> : !q
%0:2 = ap.attention %q, %q, %q mask() dims []
    {keep_scale = 1.0, scale = 1.0, dist.sharding = #dist.sharding<
        "[1, 2, 2, 2]", "[1, 2, 2, 2]", "[1, 2, 2, 2]" -> "[1, 2, 2, 2]", "[1, 2, 2]">}
    : (!q, !q, !q) -> (!q, !lse) {
  // expected-error @+1 {{'ap.not' op requires a single operand}}
  %true = "ap.not"() : () -> tensor<i1>
  ap.yield %true, %true : tensor<i1>, tensor<i1>
}
