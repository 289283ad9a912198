// RUN: autopar-opt %s --split-input-file --ap-stages | FileCheck %s

// Equal layers are shared out evenly, and the strategy records the cut. Ops on activations get
// their chunk's number, and reads get none.
// CHECK-LABEL: module attributes
// CHECK-SAME: \22cuts\22:[\22h.2\22]
// CHECK-NOT: chunk =
// CHECK: ap.dot {{.*}} #ap.origin<forward, module = "h.0", block = "h.0", chunk = 0>
// CHECK-NEXT: ap.dot {{.*}} #ap.origin<forward, module = "h.1", block = "h.1", chunk = 0>
// CHECK-NEXT: ap.dot {{.*}} #ap.origin<forward, module = "h.2", block = "h.2", chunk = 1>
// CHECK-NEXT: ap.dot {{.*}} #ap.origin<forward, module = "h.3", block = "h.3", chunk = 1>
// CHECK-NEXT: ap.reduce {{.*}} #ap.origin<forward, chunk = 1>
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
// CHECK: ap.dot {{.*}} module = "a",{{.*}} chunk = 0>
// CHECK-NEXT: ap.tanh {{.*}} module = "gate",{{.*}} chunk = 1>
// CHECK-NEXT: ap.dot {{.*}} module = "b",{{.*}} chunk = 2>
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
// CHECK: ap.dot {{.*}} module = "embed",{{.*}} chunk = 0>
// CHECK-NEXT: ap.dot {{.*}} module = "head",{{.*}} chunk = 1>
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
// CHECK: ap.sin {{.*}} #ap.origin<forward, module = "b", block = "b">
// CHECK-NEXT: ap.cos {{.*}} #ap.origin<forward, module = "b", block = "b">
// CHECK-NEXT: ap.dot {{.*}} module = "b",{{.*}} chunk = 1>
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
// CHECK: ap.dot {{.*}} module = "a",{{.*}} chunk = 0>
// CHECK-NEXT: ap.dot {{.*}} module = "c",{{.*}} chunk = 2>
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
