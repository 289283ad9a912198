// RUN: autopar-opt %s --split-input-file --ap-parallelize | FileCheck %s

// A constant that f16 would round to 0 keeps its op in f32.
// CHECK-LABEL: module attributes
// CHECK: ap.entry @evaluate
// CHECK: ap.div %{{.*}} : tensor<8x4xf32>
!x = tensor<8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.strategy = "amp {dtype: 'f16'}"} {
  ap.global input @x : !x
  ap.global parameter @w : !w
  ap.entry @train {
    %x = ap.read @x : !x
    %w = ap.read @w : !w
    %h = ap.dot "mk,kn->mn" %x, %w : (!x, !w) -> !x
    %tiny = ap.constant dense<1.0e-8> : !x
    %y = ap.div %h, %tiny : !x
    %loss = ap.reduce sum %y dims [0, 1] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Only the parameter's gradient travels in 16 bits. Recomputed statistics must be the forward
// pass's, so they and their gradient stay f32.
// CHECK-LABEL: module attributes
// CHECK-NOT: dist.all_reduce {{.*}} -> tensor<4xbf16>
// CHECK: dist.all_reduce {{.*}} -> tensor<4x4xbf16>
!x = tensor<8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} amp {} recompute {modules: 'norm'} communication {fp32_allreduce: false}"} {
  ap.global input @x : !x
  ap.global parameter @w : !w
  ap.entry @train {
    %x = ap.read @x : !x
    %w = ap.read @w : !w
    %h = ap.dot "mk,kn->mn" %x, %w : (!x, !w) -> !x
    %total = ap.reduce sum %h dims [0] : !x -> tensor<4xf32> loc("norm")
    %spread = ap.broadcast %total dims [1] : tensor<4xf32> -> !x loc("norm")
    %centred = ap.sub %h, %spread : !x loc("norm")
    %y = ap.mul %centred, %centred : !x loc("norm")
    %loss = ap.reduce sum %y dims [0, 1] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A gradient that is reduced before it is padded and converted still travels in f32.
// CHECK-LABEL: module attributes
// CHECK-NOT: dist.all_reduce {{.*}}bf16>
// CHECK: dist.all_reduce {{.*}} -> tensor<4x4xf32>
// CHECK-NOT: dist.all_reduce {{.*}}bf16>
!x = tensor<8x4xf32>
!table = tensor<65536x4xf32>
module attributes {dist.strategy = "mesh: 'dp=2' optimizer {type: 'sgd'} amp {level: 'o2'}"} {
  ap.global input @x : !x
  ap.global parameter @table : !table
  ap.entry @train {
    %x = ap.read @x : !x
    %table = ap.read @table : !table
    %w = ap.slice %table dim 0 start 0 : !table -> tensor<4x4xf32>
    %h = ap.dot "mk,kn->mn" %x, %w : (!x, tensor<4x4xf32>) -> !x
    %loss = ap.reduce sum %h dims [0, 1] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// The model's wish outranks the white list.
// CHECK-LABEL: module attributes
// CHECK: ap.entry @evaluate
// CHECK: ap.dot {{.*}} -> tensor<4x4xf32>
// CHECK-NOT: ap.keep_f32
// CHECK: ap.dot {{.*}} -> tensor<4x4xbf16>
!x = tensor<4x4xf32>
module attributes {dist.strategy = "amp {}"} {
  ap.global input @x : !x
  ap.entry @evaluate {
    %x = ap.read @x : !x
    %exact = ap.dot "mk,kn->mn" %x, %x {ap.keep_f32} : (!x, !x) -> !x
    %y = ap.dot "mk,kn->mn" %exact, %x : (!x, !x) -> !x
    ap.output "y", %y : !x
  }
}
