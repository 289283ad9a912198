// RUN: autopar-opt %s --split-input-file --ap-stages --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope | FileCheck %s

// Equal layers are shared out evenly, and the strategy records the cut. Ops on activations get
// their chunk's number, and reads get none.
// CHECK-LABEL: module attributes
// CHECK-SAME: \22cuts\22:[\22h.2\22]
// CHECK-NOT: fused
// CHECK: ap.dot {{.*}} loc(fused<0 : i64>["h.0"])
// CHECK-NEXT: ap.dot {{.*}} loc(fused<0 : i64>["h.1"])
// CHECK-NEXT: ap.dot {{.*}} loc(fused<1 : i64>["h.2"])
// CHECK-NEXT: ap.dot {{.*}} loc(fused<1 : i64>["h.3"])
// CHECK-NEXT: ap.reduce {{.*}} loc(fused<1 : i64>
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @evaluate {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %a = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t loc("h.0")
    %b = ap.dot "mk,kn->mn" %a, %w : (!t, !t) -> !t loc("h.1")
    %c = ap.dot "mk,kn->mn" %b, %w : (!t, !t) -> !t loc("h.2")
    %d = ap.dot "mk,kn->mn" %c, %w : (!t, !t) -> !t loc("h.3")
    %loss = ap.reduce sum %d dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// The balance is by cost: a wide head gets a stage to itself.
// CHECK-LABEL: module attributes
// CHECK-SAME: \22cuts\22:[\22head\22]
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.global parameter @words : tensor<4x16xf32>
  ap.entry @evaluate {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %words = ap.read @words : tensor<4x16xf32>
    %a = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t loc("h.0")
    %b = ap.dot "mk,kn->mn" %a, %w : (!t, !t) -> !t loc("h.1")
    %c = ap.dot "mk,kn->mn" %b, %w : (!t, !t) -> !t loc("h.2")
    %y = ap.dot "mk,kn->mn" %c, %words : (!t, tensor<4x16xf32>) -> tensor<4x16xf32> loc("head")
    ap.output "y", %y : tensor<4x16xf32>
  }
}

// -----

// The strategy's cuts may come in any order, and may name a module that has no weights.
// CHECK-LABEL: module attributes
// CHECK-SAME: \22cuts\22:[\22gate\22,\22b\22]
// CHECK: ap.dot {{.*}} loc(fused<0 : i64>["a"])
// CHECK-NEXT: ap.tanh {{.*}} loc(fused<1 : i64>["gate"])
// CHECK-NEXT: ap.dot {{.*}} loc(fused<2 : i64>["b"])
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=3",
    dist.strategy = "mesh: 'pp=3' pipeline {cuts: ['b', 'gate']}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @evaluate {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %g = ap.tanh %a : !t loc("gate")
    %b = ap.dot "mk,kn->mn" %g, %v : (!t, !t) -> !t loc("b")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A program that names no modules is cut at its weights.
// CHECK-LABEL: module attributes
// CHECK-SAME: \22cuts\22:[\22v\22]
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @evaluate {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Each name of a tied weight means the use in its own module.
// CHECK-LABEL: module attributes
// CHECK: ap.dot {{.*}} loc(fused<0 : i64>["embed"])
// CHECK-NEXT: ap.dot {{.*}} loc(fused<1 : i64>["head"])
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2",
    dist.strategy = "mesh: 'pp=2' pipeline {cuts: 'head.weight'}"} {
  ap.global input @x : !t
  ap.global parameter @w : !t {names = ["embed.weight", "head.weight"]}
  ap.entry @evaluate {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %a = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t loc("embed")
    %b = ap.dot "mk,kn->mn" %a, %w : (!t, !t) -> !t loc("head")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Work on the inputs alone or on the weights alone belongs to no chunk.
// CHECK-LABEL: module attributes
// CHECK: ap.sin {{.*}} loc("b")
// CHECK-NEXT: ap.cos {{.*}} loc("b")
// CHECK-NEXT: ap.dot {{.*}} loc(fused<1 : i64>["b"])
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2'"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @evaluate {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %mask = ap.sin %x : !t loc("b")
    %scaled = ap.cos %v : !t loc("b")
    %b = ap.dot "mk,kn->mn" %a, %scaled : (!t, !t) -> !t loc("b")
    %y = ap.mul %b, %mask : !t loc("b")
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Evaluation takes training's cuts. If it lacks a cut's module, that chunk is empty.
// CHECK-LABEL: module attributes
// CHECK: ap.entry @evaluate
// CHECK: ap.dot {{.*}} loc(fused<0 : i64>["a"])
// CHECK-NEXT: ap.dot {{.*}} loc(fused<2 : i64>["c"])
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=3", dist.strategy = "mesh: 'pp=3' micro_batches: 2"} {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %a = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %w : (!t, !t) -> !t loc("b")
    %c = ap.dot "mk,kn->mn" %b, %w : (!t, !t) -> !t loc("c")
    %loss = ap.reduce sum %c dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
  ap.entry @evaluate {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %a = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t loc("a")
    %c = ap.dot "mk,kn->mn" %a, %w : (!t, !t) -> !t loc("c")
    ap.output "y", %c : !t
  }
}
