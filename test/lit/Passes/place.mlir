// RUN: autopar-opt %s --split-input-file --ap-micro-batch --ap-complete --ap-stages \
// RUN:   --ap-backward --ap-optimizer --ap-cse --ap-complete --ap-reshard --ap-outline --ap-place \
// RUN:   --ap-strip-origins | FileCheck %s --implicit-check-not=dist.task \
// RUN:   --implicit-check-not=dist.exchange --implicit-check-not='partial(pp)'

// A weight and its optimizer's state live with the chunk that reads it. The activation travels
// forward, its gradient back, and the loss to every stage.
// CHECK-LABEL: module attributes
// CHECK-DAG: @u : {{.*}}"[4, 4] stages(0)"
// CHECK-DAG: @v : {{.*}}"[4, 4] stages(1)"
// CHECK-DAG: @u.momentum : {{.*}}"[4, 4] stages(0)"
// CHECK-DAG: @v.momentum : {{.*}}"[4, 4] stages(1)"
// CHECK: dist.task forward 0
// CHECK:   = ap.dot
// CHECK-NEXT:   ap.yield
// CHECK: dist.task forward 1
// CHECK-NEXT:   dist.exchange {{.*}} stages(0)" -> "[4:micro, 4] stages(1)">
// CHECK-NEXT:   = ap.dot
// CHECK: dist.task backward 1
// CHECK-COUNT-2:   = ap.dot
// CHECK: dist.task backward 0
// CHECK-NEXT:   dist.exchange {{.*}} stages(1)" -> "[4:micro, 4] stages(0)">
// CHECK-NEXT:   = ap.dot
// CHECK: %[[LOSS:.*]] = dist.exchange %{{.*}} <"[] stages(1)" -> "[]">
// CHECK-NEXT: ap.output "loss", %[[LOSS]]
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2",
    dist.strategy = "mesh: 'pp=2' micro_batches: 2 optimizer {type: 'sgd' momentum: 0.9}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A value goes straight to the stage that uses it, whatever its type. A mask has no gradient.
// CHECK-LABEL: module attributes
// CHECK: %[[FIRST:.*]]:3 = dist.task forward 0
// CHECK:   %[[MASK:.*]] = ap.compare
// CHECK-NEXT:   ap.yield %{{.*}}, %{{.*}}, %[[MASK]] :
// CHECK: dist.task forward 1
// CHECK-NEXT:   dist.exchange
// CHECK: dist.task forward 2
// CHECK-DAG:   dist.exchange %[[FIRST]]#2 {{.*}} stages(0)" -> "[4:micro, 4] stages(2)">{{.*}}xi1>
// CHECK-DAG:   dist.exchange {{.*}} stages(1)" -> "[4:micro, 4] stages(2)">
// CHECK: dist.task backward 2
// CHECK: dist.task backward 1
// CHECK-NEXT:   dist.exchange {{.*}} stages(2)" -> "[4:micro, 4] stages(1)">
// CHECK: dist.task backward 0
// CHECK-NEXT:   dist.exchange {{.*}} stages(1)" -> "[4:micro, 4] stages(0)">
// CHECK: dist.exchange {{.*}} -> "[]">
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=3",
    dist.strategy = "mesh: 'pp=3' micro_batches: 2 optimizer {type: 'sgd'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %w = ap.read @w : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %mask = ap.compare lt %a, %x : !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %c = ap.dot "mk,kn->mn" %b, %w : (!t, !t) -> !t loc("c")
    %y = ap.select %mask, %c, %x : !t loc("c")
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// What depends on the inputs alone is computed in each chunk that needs it, and does not travel.
// CHECK-LABEL: module attributes
// CHECK: dist.task forward 0
// CHECK:   = ap.sin
// CHECK: dist.task forward 1
// CHECK-DAG:   dist.exchange
// CHECK-DAG:   = ap.sin
// CHECK: dist.task backward 1
// CHECK: dist.task backward 0
// CHECK-NEXT:   dist.exchange
// CHECK: dist.exchange {{.*}} -> "[]">
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2",
    dist.strategy = "mesh: 'pp=2' micro_batches: 2 optimizer {type: 'sgd'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %s = ap.sin %x : !t
    %a = ap.dot "mk,kn->mn" %s, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %y = ap.mul %b, %s : !t loc("b")
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A tied weight lives on the first and the last stage. Each sums its own gradient over the
// micro-batches, and they meet in one all-reduce after the loop.
// CHECK-LABEL: module attributes
// CHECK: @u : {{.*}}"[4, 4] stages(0, 2)"
// CHECK: %[[SUMS:.*]]:4 = dist.loop
// CHECK:   dist.task forward 0
// CHECK:   dist.task forward 1
// CHECK-NEXT:     dist.exchange
// CHECK:   dist.task forward 2
// CHECK-NEXT:     dist.exchange
// CHECK:   dist.task backward 2
// CHECK:   dist.task backward 1
// CHECK-NEXT:     dist.exchange
// CHECK:   dist.task backward 0
// CHECK-NEXT:     dist.exchange
// CHECK-DAG: dist.unreduce %[[SUMS]]#{{.*}} stages(0)" -> "[4, 4] partial(pp) stages(0, 2)">
// CHECK-DAG: dist.unreduce %[[SUMS]]#{{.*}} stages(2)" -> "[4, 4] partial(pp) stages(0, 2)">
// CHECK-NEXT: = ap.add {{.*}} -> "[4, 4] partial(pp) stages(0, 2)">
// CHECK-NEXT: dist.all_reduce {{.*}} -> "[4, 4] stages(0, 2)">
// CHECK: dist.exchange {{.*}} -> "[]">
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=3",
    dist.strategy = "mesh: 'pp=3' micro_batches: 2 optimizer {type: 'sgd'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %c = ap.dot "mk,kn->mn" %b, %u : (!t, !t) -> !t loc("c")
    %loss = ap.reduce sum %c dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// The gradients' norm takes one all-reduce of a scalar over the stages.
// CHECK-LABEL: module attributes
// CHECK: dist.task forward 0
// CHECK: dist.task forward 1
// CHECK-NEXT:   dist.exchange
// CHECK: dist.task backward 1
// CHECK: dist.task backward 0
// CHECK-NEXT:   dist.exchange
// CHECK-DAG: dist.unreduce %{{.*}} <"[] stages(0)" -> "[] partial(pp)">
// CHECK-DAG: dist.unreduce %{{.*}} <"[] stages(1)" -> "[] partial(pp)">
// CHECK-NEXT: = ap.add {{.*}} -> "[] partial(pp)">
// CHECK-NEXT: = ap.convert {{.*}} -> "[] partial(pp)">
// CHECK-NEXT: dist.all_reduce %{{.*}} <"[] partial(pp)" -> "[]">
// CHECK-NEXT: = ap.sqrt
// CHECK: dist.exchange {{.*}} -> "[]">
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2",
    dist.strategy = "mesh: 'pp=2' micro_batches: 2 optimizer {type: 'sgd' clip_norm: 1}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// No gradient travels to a frozen first stage.
// CHECK-LABEL: module attributes
// CHECK: dist.task forward 0
// CHECK: dist.task forward 1
// CHECK-NEXT:   dist.exchange
// CHECK: dist.task backward 1
// CHECK: dist.exchange {{.*}} -> "[]">
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2",
    dist.strategy = "mesh: 'pp=2' micro_batches: 2 optimizer {type: 'sgd'}"} {
  ap.global input @x : !t
  ap.global frozen @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A bias at the end of a chunk gets its gradient on its own stage.
// CHECK-LABEL: module attributes
// CHECK: dist.task forward 0
// CHECK: dist.task forward 1
// CHECK-NEXT:   dist.exchange
// CHECK: dist.task backward 1
// CHECK: dist.task backward 0
// CHECK-NEXT:   %[[GRADIENT:.*]] = dist.exchange
// CHECK-NOT:   ap.yield
// CHECK:   = ap.reduce sum %[[GRADIENT]] dims [0]
// CHECK: dist.exchange {{.*}} -> "[]">
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2",
    dist.strategy = "mesh: 'pp=2' micro_batches: 2 optimizer {type: 'sgd'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.global parameter @bias : tensor<4xf32>
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %bias = ap.read @bias : tensor<4xf32>
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %rows = ap.broadcast %bias dims [1] : tensor<4xf32> -> !t loc("a")
    %h = ap.add %a, %rows : !t loc("a")
    %b = ap.dot "mk,kn->mn" %h, %v : (!t, !t) -> !t loc("b")
    %y = ap.tanh %b : !t loc("b")
    %loss = ap.reduce sum %y dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Under a zero-bubble schedule the matmuls that no chunk waits for are a task of their own.
// CHECK-LABEL: module attributes
// CHECK: dist.task forward 0
// CHECK: dist.task forward 1
// CHECK-NEXT:   dist.exchange
// CHECK: dist.task backward 1
// CHECK:   = ap.dot "mn,kn->mk"
// CHECK-NEXT:   ap.yield
// CHECK: dist.task weights 1
// CHECK-NEXT:   = ap.dot "mk,mn->kn"
// CHECK: dist.task backward 0
// CHECK-NEXT:   dist.exchange
// CHECK-NEXT:   ap.yield
// CHECK: dist.task weights 0
// CHECK-NEXT:   = ap.dot "mk,mn->kn"
// CHECK: dist.exchange {{.*}} -> "[]">
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2", dist.strategy =
    "mesh: 'pp=2' micro_batches: 2 optimizer {type: 'sgd'} pipeline {schedule: 'zb-h1'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// With one micro-batch there is no loop, and so no task.
// CHECK-LABEL: module attributes
// CHECK-NOT: dist.loop
// CHECK: dist.exchange %{{.*}} <"[4, 4] stages(0)" -> "[4, 4] stages(1)"> {reason
// CHECK: dist.exchange %{{.*}} <"[4, 4] stages(1)" -> "[4, 4] stages(0)"> {reason
// CHECK: dist.exchange {{.*}} -> "[]">
!t = tensor<4x4xf32>
module attributes {dist.mesh = "pp=2", dist.strategy = "mesh: 'pp=2' optimizer {type: 'sgd'}"} {
  ap.global input @x : !t
  ap.global parameter @u : !t
  ap.global parameter @v : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %u = ap.read @u : !t
    %v = ap.read @v : !t
    %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t loc("a")
    %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t loc("b")
    %loss = ap.reduce sum %b dims [0, 1] : !t -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
