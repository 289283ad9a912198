// RUN: autopar-opt %s --split-input-file --ap-amp --ap-strip-origins | FileCheck %s

// A product runs in low precision. Globals and outputs keep their types.
// CHECK-LABEL: module attributes
// CHECK: ap.global parameter @w : tensor<4x4xf32>
// CHECK: %[[H:.*]] = ap.dot {{.*}} (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xbf16>
// CHECK-NEXT: %[[Y:.*]] = ap.convert %[[H]]
// CHECK-NEXT: ap.output "y", %[[Y]] : tensor<4x4xf32>
!t = tensor<4x4xf32>
module attributes {dist.strategy = "amp {}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    ap.output "y", %h : !t
  }
}

// -----

// An op on neither list follows its operand, and one on the black list runs in f32.
// CHECK-LABEL: module attributes
// CHECK: ap.tanh %{{.*}} : tensor<4x4xf16>
// CHECK: ap.exp %{{.*}} : tensor<4x4xf32>
!t = tensor<4x4xf32>
module attributes {dist.strategy = "amp {dtype: 'f16'}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %t = ap.tanh %h : !t
    %e = ap.exp %t : !t
    ap.output "y", %e : !t
  }
}

// -----

// At O1 a parameter makes its user f32.
// CHECK-LABEL: module attributes
// CHECK: ap.add {{.*}} : tensor<4x4xf32>
!t = tensor<4x4xf32>
module attributes {dist.strategy = "amp {level: 'o1'}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %y = ap.add %h, %w : !t
    ap.output "y", %y : !t
  }
}

// -----

// At O2 it does not.
// CHECK-LABEL: module attributes
// CHECK: ap.add {{.*}} : tensor<4x4xbf16>
!t = tensor<4x4xf32>
module attributes {dist.strategy = "amp {level: 'o2'}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %y = ap.add %h, %w : !t
    ap.output "y", %y : !t
  }
}

// -----

// A constant takes its user's precision only if it fits.
// CHECK-LABEL: module attributes
// CHECK: ap.mul {{.*}} : tensor<4x4xf16>
// CHECK: ap.add {{.*}} : tensor<4x4xf32>
!t = tensor<4x4xf32>
module attributes {dist.strategy = "amp {dtype: 'f16'}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %two = ap.constant dense<2.0> : !t
    %huge = ap.constant dense<-1.0e9> : !t
    %scaled = ap.mul %h, %two : !t
    %y = ap.add %scaled, %huge : !t
    ap.output "y", %y : !t
  }
}

// -----

// The user's lists override the defaults, and know other frameworks' names.
// CHECK-LABEL: module attributes
// CHECK: ap.dot {{.*}} -> tensor<4x4xf32>
// CHECK: ap.exp %{{.*}} : tensor<4x4xbf16>
!t = tensor<4x4xf32>
module attributes {
    dist.strategy = "amp {custom_white_list: 'exp' custom_black_list: 'matmul_v2'}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %e = ap.exp %h : !t
    ap.output "y", %e : !t
  }
}

// -----

// `custom_black_varnames` spares the users of a parameter, and the ops of a module.
// CHECK-LABEL: module attributes
// CHECK: ap.dot {{.*}} -> tensor<4x4xf32>
// CHECK: ap.dot {{.*}} -> tensor<4x4xf32>
// CHECK: ap.dot {{.*}} -> tensor<4x4xbf16>
!t = tensor<4x4xf32>
module attributes {dist.strategy = "amp {custom_black_varnames: ['w', 'head']}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %g = ap.dot "mk,kn->mn" %h, %h : (!t, !t) -> !t loc("head.proj")
    %y = ap.dot "mk,kn->mn" %g, %g : (!t, !t) -> !t
    ap.output "y", %y : !t
  }
}

// -----

// A norm's data may be in low precision while its weight stays f32.
// CHECK-LABEL: module attributes
// CHECK: ap.rms_norm {{.*}} (tensor<4x4xbf16>, tensor<4x4xf32>) -> tensor<4x4xbf16>
!t = tensor<4x4xf32>
module attributes {dist.strategy = "amp {}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %h = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t
    %y = ap.rms_norm %h, %w : (!t, !t) -> !t
    ap.output "y", %y : !t
  }
}
