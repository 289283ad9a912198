// RUN: autopar-opt %s --split-input-file --verify-diagnostics

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{names dimension -1, which 'tensor<2x4xf32>' does not have}}
%0 = ap.softmax %x dim -1 : tensor<2x4xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{names dimension 2, which 'tensor<2x4xf32>' does not have}}
%0 = ap.log_softmax %x dim 2 : tensor<2x4xf32>

// -----

%s = ap.constant dense<0.0> : tensor<f32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs logits whose last dimension is the classes}}
%0 = ap.cross_entropy sum %s, %i : (tensor<f32>, tensor<2xi64>) -> tensor<f32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs a label_smoothing in [0, 1]}}
%0 = ap.cross_entropy sum %x, %i {label_smoothing = 1.5}
    : (tensor<2x4xf32>, tensor<2xi64>) -> tensor<f32>

// -----

%w = ap.constant dense<0.0> : tensor<6x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs labels of shape [6], but has 'tensor<2xi64>'}}
%0 = ap.cross_entropy mean %w, %i : (tensor<6x4xf32>, tensor<2xi64>) -> tensor<f32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs a result of shape [2], but has 'tensor<f32>'}}
%0 = ap.cross_entropy none %x, %i : (tensor<2x4xf32>, tensor<2xi64>) -> tensor<f32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{needs an id in [0, 2^32)}}
%0 = ap.dropout %v {id = -1, rate = 0.5} : tensor<4xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{needs a rate in [0, 1]}}
%0 = ap.dropout %v {id = 0, rate = 10.0} : tensor<4xf32>

// -----

// expected-error @+1 {{gives f32; convert the result}}
%0 = ap.uniform {id = 0} : tensor<4xf64>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{needs an input of 1 to 24 dimensions and a weight of 2}}
%0 = ap.linear %x, %v : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2xf32>

// -----

!q = tensor<1x2x2x2xf32>
%w = ap.constant dense<0.0> : tensor<6x4xf32>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs a weight of shape [6, 2], but has 'tensor<6x4xf32>'}}
%0 = ap.linear %q, %w : (!q, tensor<6x4xf32>) -> tensor<1x2x2x6xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%w = ap.constant dense<0.0> : tensor<6x4xf32>
%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{needs a bias of shape [6], but has 'tensor<4xf32>'}}
%0 = ap.linear %x, %w, %v : (tensor<2x4xf32>, tensor<6x4xf32>, tensor<4xf32>) -> tensor<2x6xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%w = ap.constant dense<0.0> : tensor<6x4xf32>
// expected-error @+1 {{needs a result of shape [2, 6], but has 'tensor<2x4xf32>'}}
%0 = ap.linear %x, %w : (tensor<2x4xf32>, tensor<6x4xf32>) -> tensor<2x4xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs a table of 2 dimensions}}
%0 = ap.embedding %v, %i : (tensor<4xf32>, tensor<2xi64>) -> tensor<2xf32>

// -----

%w = ap.constant dense<0.0> : tensor<6x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{has the padding_index 6, which is not a row of the table}}
%0 = ap.embedding %w, %i {padding_index = 6} : (tensor<6x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>

// -----

%w = ap.constant dense<0.0> : tensor<6x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs a result of shape [2, 4], but has 'tensor<2x6xf32>'}}
%0 = ap.embedding %w, %i : (tensor<6x4xf32>, tensor<2xi64>) -> tensor<2x6xf32>

// -----

!q = tensor<1x2x2x2xf32>
%v = ap.constant dense<0.0> : tensor<4xf32>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs a weight of shape [2], but has 'tensor<4xf32>'}}
%0 = ap.layer_norm %q, %v, %v : (!q, tensor<4xf32>, tensor<4xf32>) -> !q

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{needs a weight of shape [4], but has 'tensor<2x4xf32>'}}
%0 = ap.rms_norm %v, %x : (tensor<4xf32>, tensor<2x4xf32>) -> tensor<4xf32>

// -----

!q = tensor<1x2x2x2xf32>
%x = ap.constant dense<0.0> : tensor<2x4xf32>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs 4-D tensors of one element type, not 'tensor<2x4xf32>'}}
%0 = ap.sdpa %q, %x, %q : (!q, tensor<2x4xf32>, !q) -> !q

// -----

!q = tensor<1x2x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
%odd = ap.constant dense<0.0> : !odd
// expected-error @+1 {{cannot share 3 key-value heads among 2 heads}}
%0 = ap.sdpa %q, %odd, %odd : (!q, !odd, !odd) -> !q

// -----

!q = tensor<1x2x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
%odd = ap.constant dense<0.0> : !odd
// expected-error @+1 {{needs a key of shape [1, 2, 2, 2]}}
%0 = ap.sdpa %q, %odd, %q : (!q, !odd, !q) -> !q

// -----

!q = tensor<1x2x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
// expected-error @+1 {{needs a result of shape [1, 2, 2, 2]}}
%0 = ap.sdpa %q, %q, %q : (!q, !q, !q) -> !odd

// -----

!q = tensor<1x2x2x2xf32>
!odd = tensor<1x3x3x2xf32>
%q = ap.constant dense<0.0> : !q
%odd = ap.constant dense<0.0> : !odd
// expected-error @+1 {{needs a mask or bias of shape [1, 2, 2, 2]}}
%0 = ap.sdpa %q, %q, %q bias(%odd) : (!q, !q, !q, !odd) -> !q

// -----

!x = tensor<4xf32>
%x = ap.constant dense<0.0> : !x
// expected-error @+1 {{needs an eps of at least 0}}
%0 = ap.layer_norm %x, %x, %x {eps = -1.0} : (!x, !x, !x) -> !x

// -----

!x = tensor<4xf32>
%x = ap.constant dense<0.0> : !x
// expected-error @+1 {{needs an eps of at least 0}}
%0 = ap.rms_norm %x, %x {eps = -1.0} : (!x, !x) -> !x

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs its dims in ascending order, each once}}
%0 = ap.prod %x dims [1, 0] : tensor<2x4xf32> -> tensor<f32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs a result of shape [2]}}
%0 = ap.argmax %x dim 1 : tensor<2x4xf32> -> tensor<4xi64>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%v = ap.constant dense<0.0> : tensor<2xf32>
// expected-error @+1 {{needs per-channel operands of shape [4]}}
%0 = ap.batch_norm %x, %v, %v, %v, %v
    : (tensor<2x4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>)
    -> tensor<2x4xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{cannot form 3 groups of 4 channels}}
%0 = ap.group_norm %x, %v, %v {groups = 3}
    : (tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<2x4xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs a weight of shape [4]}}
%0 = ap.nll_loss sum %x, %i, %x : (tensor<2x4xf32>, tensor<2xi64>, tensor<2x4xf32>) -> tensor<f32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs indices of shape [2, 4]}}
%0 = ap.scatter %x, %x[%i] dims [-1, 1]
    : (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
