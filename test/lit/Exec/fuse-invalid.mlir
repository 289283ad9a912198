// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-fuse

ap.entry @train {
  // expected-error @+1 {{cannot be fused; --ap-fuse takes what --ap-partition gives}}
  %0 = ap.uniform {id = 0} : tensor<4xf32>
}

// -----

ap.entry @train {
  %0 = ap.iota dim 0 : tensor<0xi64>
  // expected-error @+1 {{computes on a tensor with no elements}}
  %1 = ap.neg %0 : tensor<0xi64>
}
