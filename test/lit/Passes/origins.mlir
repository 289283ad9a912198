// RUN: split-file %s %t
// RUN: autopar-opt %t/read.mlir --ap-cse | FileCheck %t/read.mlir
// RUN: autopar-opt %t/read.mlir --ap-cse --ap-strip-origins | not grep ap.origin
// RUN: autopar-opt %t/blocks.mlir --split-input-file --ap-cse | FileCheck %t/blocks.mlir
// RUN: autopar-opt %t/inherit.mlir --ap-decompose --ap-backward --ap-optimizer \
// RUN:   | FileCheck %t/inherit.mlir
// RUN: autopar-opt %t/cse.mlir --split-input-file --ap-cse | FileCheck %t/cse.mlir

//--- read.mlir
// The first pass reads each op's module from its location, and its region from `ap.recompute`. An
// op that has an origin keeps it.
// CHECK: module attributes {ap.origin = #ap.origin<forward>}
// CHECK-NEXT: ap.global input @x {{.*}} {ap.origin = #ap.origin<forward>}
// CHECK-NEXT: ap.entry @train attributes {ap.origin = #ap.origin<forward>}
// CHECK-NEXT: ap.read @x {ap.origin = #ap.origin<forward>}
// CHECK-NEXT: ap.sin {{.*}} {ap.origin = #ap.origin<forward, module = "encoder.act">}
// CHECK-NEXT: ap.cos {{.*}} {ap.origin = #ap.origin<forward, module = "head", checkpoint = 3>}
// CHECK-NEXT: ap.exp {{.*}} {ap.origin = #ap.origin<backward, module = "own">}
// CHECK-NEXT: ap.output {{.*}} {ap.origin = #ap.origin<forward>}
!t = tensor<4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %a = ap.sin %x : !t loc("encoder.act"("model.py":41:0))
  %b = ap.cos %a {ap.recompute = 3} : !t loc("head")
  %c = ap.exp %b {ap.origin = #ap.origin<backward, module = "own">} : !t loc("other")
  ap.output "y", %c : !t loc("model.py":50:0)
}

//--- blocks.mlir
// Modules that compute alike and feed each other are blocks. The stem and the head are in none.
// CHECK-LABEL: module attributes
// CHECK: module = "stem">
// CHECK-NEXT: module = "h.0.up", block = "h.0">
// CHECK-NEXT: module = "h.0.down", block = "h.0">
// CHECK-NEXT: module = "h.1.up", block = "h.1">
// CHECK-NEXT: module = "h.1.down", block = "h.1">
// CHECK-NEXT: module = "head">
!t = tensor<4x4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %0 = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t loc("stem")
  %1 = ap.dot "mk,kn->mn" %0, %x : (!t, !t) -> !t loc("h.0.up")
  %2 = ap.dot "mk,kn->mn" %1, %x : (!t, !t) -> !t loc("h.0.down")
  %3 = ap.dot "mk,kn->mn" %2, %x : (!t, !t) -> !t loc("h.1.up")
  %4 = ap.dot "mk,kn->mn" %3, %x : (!t, !t) -> !t loc("h.1.down")
  %5 = ap.dot "mk,kn->mn" %4, %x : (!t, !t) -> !t loc("head")
  ap.output "y", %5 : !t
}

// -----

// Blocks need no numbers in their names.
// CHECK-LABEL: module attributes
// CHECK: module = "first.up", block = "first">
// CHECK-NEXT: module = "first.down", block = "first">
// CHECK-NEXT: module = "second.up", block = "second">
// CHECK-NEXT: module = "second.down", block = "second">
!t = tensor<4x4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %0 = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t loc("first.up")
  %1 = ap.dot "mk,kn->mn" %0, %x : (!t, !t) -> !t loc("first.down")
  %2 = ap.dot "mk,kn->mn" %1, %x : (!t, !t) -> !t loc("second.up")
  %3 = ap.dot "mk,kn->mn" %2, %x : (!t, !t) -> !t loc("second.down")
  ap.output "y", %3 : !t
}

// -----

// Modules that only wrap the blocks, or lie between a block and its layers, change nothing.
// CHECK-LABEL: module attributes
// CHECK: module = "module.model.h.0.wrapped.up", block = "module.model.h.0">
// CHECK-NEXT: module = "module.model.h.0.wrapped.down", block = "module.model.h.0">
// CHECK-NEXT: module = "module.model.h.1.wrapped.up", block = "module.model.h.1">
// CHECK-NEXT: module = "module.model.h.1.wrapped.down", block = "module.model.h.1">
!t = tensor<4x4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %0 = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t loc("module.model.h.0.wrapped.up")
  %1 = ap.dot "mk,kn->mn" %0, %x : (!t, !t) -> !t loc("module.model.h.0.wrapped.down")
  %2 = ap.dot "mk,kn->mn" %1, %x : (!t, !t) -> !t loc("module.model.h.1.wrapped.up")
  %3 = ap.dot "mk,kn->mn" %2, %x : (!t, !t) -> !t loc("module.model.h.1.wrapped.down")
  ap.output "y", %3 : !t
}

// -----

// A ResNet's stages repeat too, but consist of blocks. A block may have a projection on its
// shortcut.
// CHECK-LABEL: module attributes
// CHECK: module = "layer1.0.conv1", block = "layer1.0">
// CHECK-NEXT: module = "layer1.0.conv2", block = "layer1.0">
// CHECK-NEXT: module = "layer1.1.conv1", block = "layer1.1">
// CHECK-NEXT: module = "layer1.1.conv2", block = "layer1.1">
// CHECK-NEXT: module = "layer2.0.conv1", block = "layer2.0">
// CHECK-NEXT: module = "layer2.0.conv2", block = "layer2.0">
// CHECK-NEXT: module = "layer2.0.shortcut", block = "layer2.0">
// CHECK-NEXT: module = "layer2.1.conv1", block = "layer2.1">
// CHECK-NEXT: module = "layer2.1.conv2", block = "layer2.1">
!t = tensor<4x4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %0 = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t loc("layer1.0.conv1")
  %1 = ap.dot "mk,kn->mn" %0, %x : (!t, !t) -> !t loc("layer1.0.conv2")
  %2 = ap.dot "mk,kn->mn" %1, %x : (!t, !t) -> !t loc("layer1.1.conv1")
  %3 = ap.dot "mk,kn->mn" %2, %x : (!t, !t) -> !t loc("layer1.1.conv2")
  %4 = ap.dot "mk,kn->mn" %3, %x : (!t, !t) -> !t loc("layer2.0.conv1")
  %5 = ap.dot "mk,kn->mn" %4, %x : (!t, !t) -> !t loc("layer2.0.conv2")
  %6 = ap.dot "mk,kn->mn" %3, %5 : (!t, !t) -> !t loc("layer2.0.shortcut")
  %7 = ap.dot "mk,kn->mn" %6, %x : (!t, !t) -> !t loc("layer2.1.conv1")
  %8 = ap.dot "mk,kn->mn" %7, %x : (!t, !t) -> !t loc("layer2.1.conv2")
  ap.output "y", %8 : !t
}

// -----

// Experts compute alike but do not feed each other, so they stay inside their layer.
// CHECK-LABEL: module attributes
// CHECK: module = "h.0.experts.0.up", block = "h.0">
// CHECK-NEXT: module = "h.0.experts.0.down", block = "h.0">
// CHECK-NEXT: module = "h.0.experts.1.up", block = "h.0">
// CHECK-NEXT: module = "h.0.experts.1.down", block = "h.0">
// CHECK-NEXT: module = "h.0", block = "h.0">
// CHECK-NEXT: module = "h.1.experts.0.up", block = "h.1">
// CHECK-NEXT: module = "h.1.experts.0.down", block = "h.1">
// CHECK-NEXT: module = "h.1.experts.1.up", block = "h.1">
// CHECK-NEXT: module = "h.1.experts.1.down", block = "h.1">
// CHECK-NEXT: module = "h.1", block = "h.1">
!t = tensor<4x4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %0 = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t loc("h.0.experts.0.up")
  %1 = ap.dot "mk,kn->mn" %0, %x : (!t, !t) -> !t loc("h.0.experts.0.down")
  %2 = ap.dot "mk,nk->mn" %x, %x : (!t, !t) -> !t loc("h.0.experts.1.up")
  %3 = ap.dot "mk,kn->mn" %2, %x : (!t, !t) -> !t loc("h.0.experts.1.down")
  %4 = ap.add %1, %3 : !t loc("h.0")
  %5 = ap.dot "mk,kn->mn" %4, %x : (!t, !t) -> !t loc("h.1.experts.0.up")
  %6 = ap.dot "mk,kn->mn" %5, %x : (!t, !t) -> !t loc("h.1.experts.0.down")
  %7 = ap.dot "mk,nk->mn" %4, %x : (!t, !t) -> !t loc("h.1.experts.1.up")
  %8 = ap.dot "mk,kn->mn" %7, %x : (!t, !t) -> !t loc("h.1.experts.1.down")
  %9 = ap.add %6, %8 : !t loc("h.1")
  ap.output "y", %9 : !t
}

// -----

// Single matmuls are blocks in a model that has no larger ones.
// CHECK-LABEL: module attributes
// CHECK: module = "fc1", block = "fc1">
// CHECK-NEXT: module = "fc2", block = "fc2">
!t = tensor<4x4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %0 = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t loc("fc1")
  %1 = ap.dot "mk,kn->mn" %0, %x : (!t, !t) -> !t loc("fc2")
  ap.output "y", %1 : !t
}

// -----

// A number in a name makes no block.
// CHECK-LABEL: module attributes
// CHECK: module = "net.0">
// CHECK-NEXT: module = "net.1">
!t = tensor<4x4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %0 = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t loc("net.0")
  %1 = ap.tanh %0 : !t loc("net.1")
  ap.output "y", %1 : !t
}

//--- inherit.mlir
// A composite op's primitives have its origin, and so have their gradients but for the phase.
// CHECK: = ap.dot {{.*}} #ap.origin<forward, module = "fc">
// CHECK: = ap.logistic {{.*}} #ap.origin<forward, module = "act">
// CHECK: = ap.mul {{.*}} #ap.origin<forward, module = "act">
// CHECK: = ap.mul {{.*}} #ap.origin<backward, module = "act">
// CHECK: = ap.dot {{.*}} #ap.origin<backward, module = "fc">
// CHECK: ap.write @fc.weight, {{.*}} #ap.origin<update
!t = tensor<4x4xf32>
module attributes {dist.strategy = "optimizer {type: 'sgd'}"} {
  ap.global input @x : !t
  ap.global parameter @fc.weight : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @fc.weight : !t
    %h = ap.linear %x, %w : (!t, !t) -> !t loc("fc")
    %y = ap.silu %h : !t loc("act")
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

//--- cse.mlir
// Equal ops of two modules are merged, and the first stays.
// CHECK-LABEL: module attributes
// CHECK: %[[SIN:.*]] = ap.sin {{.*}} module = "a">
// CHECK-NEXT: ap.add %[[SIN]], %[[SIN]]
!t = tensor<4xf32>
ap.global input @x : !t
ap.entry @train {
  %x = ap.read @x : !t
  %a = ap.sin %x : !t loc("a")
  %b = ap.sin %x : !t loc("b")
  %y = ap.add %a, %b : !t
  ap.output "y", %y : !t
}

// -----

// Ops that differ in their shardings stay apart.
// CHECK-LABEL: module attributes
// CHECK: %[[SHARDED:.*]] = ap.sin {{.*}} -> "[4:tp]">
// CHECK-NEXT: %[[REPLICATED:.*]] = ap.sin {{.*}} -> "[4]">
// CHECK-NEXT: ap.add %[[SHARDED]], %[[REPLICATED]]
!t = tensor<4xf32>
module attributes {dist.mesh = "tp=2"} {
  ap.global input @x : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %a = ap.sin %x {dist.sharding = #dist.sharding<"[4:tp]" -> "[4:tp]">} : !t
    %b = ap.sin %x {dist.sharding = #dist.sharding<"[4]" -> "[4]">} : !t
    %y = ap.add %a, %b : !t
    ap.output "y", %y : !t
  }
}
