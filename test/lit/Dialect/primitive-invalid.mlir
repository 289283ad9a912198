// RUN: autopar-opt %s --split-input-file --verify-diagnostics

%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{must be static tensor of floating-point numbers}}
%0 = ap.exp %i : tensor<2xi64>

// -----

%b = ap.constant dense<true> : tensor<4xi1>
// expected-error @+1 {{must be static tensor of numbers}}
%0 = ap.add %b, %b : tensor<4xi1>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{must be static tensor of integers or booleans}}
%0 = ap.not %v : tensor<4xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{requires the same shape for all operands and results}}
%0 = ap.convert %v : tensor<4xf32> -> tensor<5xf64>

// -----

// expected-error @+1 {{needs its elements written as dense<...>}}
%0 = ap.constant sparse<[[0]], [1.0]> : tensor<4xf32>

// -----

// expected-error @+1 {{names dimension 1, which 'tensor<4xi64>' does not have}}
%0 = ap.iota dim 1 : tensor<4xi64>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{needs one entry in dims for each dimension of 'tensor<4xf32>'}}
%0 = ap.broadcast %v dims [0, 1] : tensor<4xf32> -> tensor<2x4xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{cannot stretch size 4 to 2}}
%0 = ap.broadcast %v dims [0] : tensor<4xf32> -> tensor<2x4xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{names dimension 0 twice}}
%0 = ap.transpose %x dims [0, 0] : tensor<2x4xf32> -> tensor<2x2xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs a result of shape [4, 2], but has 'tensor<2x4xf32>'}}
%0 = ap.transpose %x dims [1, 0] : tensor<2x4xf32> -> tensor<2x4xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{turns 8 elements into 9}}
%0 = ap.reshape %x : tensor<2x4xf32> -> tensor<9xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{places 2 elements at 3 in a dimension of size 4}}
%0 = ap.slice %v dim 0 start 3 : tensor<4xf32> -> tensor<2xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs a part of shape [2, 2], but has 'tensor<1x2xf32>'}}
%0 = ap.slice %x dim 1 start 0 : tensor<2x4xf32> -> tensor<1x2xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{places 4 elements at -1 in a dimension of size 6}}
%0 = ap.pad %v dim 0 start -1 : tensor<4xf32> -> tensor<6xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{joins 8 elements into 9}}
%0 = ap.concat %v, %v dim 0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<9xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{names dimension -1, which 'tensor<4xf32>' does not have}}
%0 = ap.reduce sum %v dims [-1] : tensor<4xf32> -> tensor<f32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs its dims in ascending order, each once}}
%0 = ap.reduce sum %x dims [1, 0] : tensor<2x4xf32> -> tensor<f32>

// -----

%b = ap.constant dense<true> : tensor<4xi1>
// expected-error @+1 {{cannot sum booleans; convert them, or use max for 'any'}}
%0 = ap.reduce sum %b dims [0] : tensor<4xi1> -> tensor<i1>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs a result of shape [2], but has 'tensor<2x1xf32>'}}
%0 = ap.reduce max %x dims [1] : tensor<2x4xf32> -> tensor<2x1xf32>

// -----

%s = ap.constant dense<0.0> : tensor<f32>
// expected-error @+1 {{names dimension 0, which 'tensor<f32>' does not have}}
%0 = ap.scan %s dim 0 : tensor<f32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{needs an equation such as "mk,kn->mn", not "k,k"}}
%0 = ap.dot "k,k" %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>

// -----

%x = ap.constant dense<0.0> : tensor<4x4xf32>
%b = ap.constant dense<0.0> : tensor<2xf32>
// expected-error @+1 {{needs a bias like the last dimension of its result}}
%0 = ap.dot "mk,kn->mn" %x, %x with(%b)
    : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<2xf32>) -> tensor<4x4xf32>

// -----

%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{has the letters 'mk' for 'tensor<4xf32>'}}
%0 = ap.dot "mk,k->m" %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%v = ap.constant dense<0.0> : tensor<4xf32>
// expected-error @+1 {{needs 'm' once in each of two or three tensors}}
%0 = ap.dot "mk,k->" %x, %v : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<f32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%w = ap.constant dense<0.0> : tensor<6x4xf32>
// expected-error @+1 {{gives 'k' the sizes 4 and 6}}
%0 = ap.dot "mk,kn->mn" %x, %w : (tensor<2x4xf32>, tensor<6x4xf32>) -> tensor<2x4xf32>

// -----

%w = ap.constant dense<0.0> : tensor<6x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs one entry in dims for each dimension of 'tensor<6x4xf32>'}}
%0 = ap.gather %w[%i] dims [-1] : (tensor<6x4xf32>, tensor<2xi64>) -> tensor<2xf32>

// -----

%w = ap.constant dense<0.0> : tensor<6x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs one index for each -1 in dims}}
%0 = ap.gather %w[%i] dims [-1, -1] : (tensor<6x4xf32>, tensor<2xi64>) -> tensor<2xf32>

// -----

%w = ap.constant dense<0.0> : tensor<6x4xf32>
// expected-error @+1 {{names dimension 0 twice}}
%0 = ap.gather %w[] dims [0, 0] : (tensor<6x4xf32>) -> tensor<6xf32>

// -----

%w = ap.constant dense<0.0> : tensor<6x4xf32>
%ids = ap.constant dense<0> : tensor<2x4xi64>
// expected-error @+1 {{runs a dimension of size 4 along one of size 2}}
%0 = ap.gather %w[%ids] dims [-1, 0] : (tensor<6x4xf32>, tensor<2x4xi64>) -> tensor<2x4xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
%i = ap.constant dense<0> : tensor<2xi64>
// expected-error @+1 {{needs indices of shape [2, 4], but has 'tensor<2xi64>'}}
%0 = ap.scatter_add %x[%i] dims [-1, 1] : (tensor<2x4xf32>, tensor<2xi64>) -> tensor<6x4xf32>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs a result like its input, with a last dimension that is no longer}}
%0 = ap.top_k %x : tensor<2x4xf32> -> tensor<2x5xi64>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs a result like its input, with a last dimension that is no longer}}
%0 = ap.top_k %x : tensor<2x4xf32> -> tensor<3x1xi64>

// -----

%x = ap.constant dense<0.0> : tensor<f32>
// expected-error @+1 {{needs a result like its input, with a last dimension that is no longer}}
%0 = ap.top_k %x : tensor<f32> -> tensor<i64>

// -----

%x = ap.constant dense<0.0> : tensor<2x4xf32>
// expected-error @+1 {{needs a result like its input, with a last dimension that is no longer}}
%0 = ap.sort %x : tensor<2x4xf32> -> tensor<2x5xi64>
