// RUN: autopar-opt %s --split-input-file --ap-factorize --ap-complete --ap-sequence \
// RUN:   | FileCheck %s --implicit-check-not=dist.constrain

// Between two tensor-parallel regions a rank has its part of the sequence. The products keep their
// layouts, and those that need the whole sequence share one gather.
// CHECK-LABEL: module attributes
// CHECK: ap.dot {{.*}} -> "[2, 8, 4] partial(tp)">
// CHECK-NEXT: %[[PART:.*]] = ap.tanh {{.*}}<"[2, 8:tp, 4]" -> "[2, 8:tp, 4]">
// CHECK-NEXT: %[[WHOLE:.*]] = dist.constrain %[[PART]] "[2, 8, 4]"
// CHECK-NEXT: ap.dot "bsk,kn->bsn" %[[WHOLE]], {{.*}} -> "[2, 8, 4:tp]">
// CHECK-NEXT: ap.dot "bsk,kn->bsn" %[[WHOLE]], {{.*}} -> "[2, 8, 4:tp]">
// CHECK-NEXT: ap.mul {{.*}} -> "[2, 8, 4:tp]">
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "tp=2", dist.strategy = "mesh: 'tp=2' sequence_parallel: true"} {
  ap.global input @x : !x
  ap.global parameter @row : !w {dist.axes = "tp,_"}
  ap.global parameter @up : !w {dist.axes = "_,tp"}
  ap.global parameter @gate : !w {dist.axes = "_,tp"}
  ap.entry @train {
    %x = ap.read @x : !x
    %row = ap.read @row : !w
    %up = ap.read @up : !w
    %gate = ap.read @gate : !w
    %a = ap.dot "bsk,kn->bsn" %x, %row : (!x, !w) -> !x
    %h = ap.tanh %a : !x
    %u = ap.dot "bsk,kn->bsn" %h, %up : (!x, !w) -> !x
    %g = ap.dot "bsk,kn->bsn" %h, %gate : (!x, !w) -> !x
    %y = ap.mul %u, %g : !x
    %loss = ap.reduce sum %y dims [0, 1, 2] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Without the option the ranks repeat that work.
// CHECK-LABEL: module attributes
// CHECK: ap.tanh {{.*}}<"[2, 8, 4]" -> "[2, 8, 4]">
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "tp=2", dist.strategy = "mesh: 'tp=2'"} {
  ap.global input @x : !x
  ap.global parameter @row : !w {dist.axes = "tp,_"}
  ap.entry @train {
    %x = ap.read @x : !x
    %row = ap.read @row : !w
    %a = ap.dot "bsk,kn->bsn" %x, %row : (!x, !w) -> !x
    %h = ap.tanh %a : !x
    %loss = ap.reduce sum %h dims [0, 1, 2] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// The sequence is found wherever it has moved.
// CHECK-LABEL: module attributes
// CHECK: ap.transpose {{.*}} -> "[8:tp, 2, 4]">
// CHECK-NEXT: ap.exp {{.*}} -> "[8:tp, 2, 4]">
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "tp=2", dist.strategy = "mesh: 'tp=2' sequence_parallel: true"} {
  ap.global input @x : !x
  ap.global parameter @row : !w {dist.axes = "tp,_"}
  ap.entry @train {
    %x = ap.read @x : !x
    %row = ap.read @row : !w
    %a = ap.dot "bsk,kn->bsn" %x, %row : (!x, !w) -> !x
    %h = ap.tanh %a : !x
    %t = ap.transpose %h dims [1, 0, 2] : !x -> tensor<8x2x4xf32>
    %y = ap.exp %t : tensor<8x2x4xf32>
    %loss = ap.reduce sum %y dims [0, 1, 2] : tensor<8x2x4xf32> -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Under context parallelism too, tp divides each rank's part further.
// CHECK-LABEL: module attributes
// CHECK: ap.tanh {{.*}} -> "[2, 8:sep+tp, 4]">
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "sep=2,tp=2",
    dist.strategy = "mesh: 'sep=2,tp=2' sequence_parallel: true"} {
  ap.global input @x : !x {dist.axes = "_,sep,_"}
  ap.global parameter @row : !w {dist.axes = "tp,_"}
  ap.entry @train {
    %x = ap.read @x : !x
    %row = ap.read @row : !w
    %a = ap.dot "bsk,kn->bsn" %x, %row : (!x, !w) -> !x
    %h = ap.tanh %a : !x
    %loss = ap.reduce sum %h dims [0, 1, 2] : !x -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// A number per token is not worth splitting.
// CHECK-LABEL: module attributes
// CHECK: ap.reduce max {{.*}} -> "[2, 8] partial_max(tp)">
// CHECK-NEXT: ap.exp {{.*}}<"[2, 8]" -> "[2, 8]">
!x = tensor<2x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "tp=2", dist.strategy = "mesh: 'tp=2' sequence_parallel: true"} {
  ap.global input @x : !x
  ap.global parameter @head : !w {dist.axes = "_,tp"}
  ap.entry @train {
    %x = ap.read @x : !x
    %head = ap.read @head : !w
    %a = ap.dot "bsk,kn->bsn" %x, %head : (!x, !w) -> !x
    %peak = ap.reduce max %a dims [2] : !x -> tensor<2x8xf32>
    %y = ap.exp %peak : tensor<2x8xf32>
    %loss = ap.reduce sum %y dims [0, 1] : tensor<2x8xf32> -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}

// -----

// Context parallelism gathers grouped keys before they are repeated for each head.
// CHECK-LABEL: module attributes
// CHECK: %[[PART:.*]] = ap.dot {{.*}} -> "[1, 8:sep, 4]">
// CHECK-NEXT: %[[WHOLE:.*]] = dist.constrain %[[PART]] "[1, 8, 4]"
// CHECK-NEXT: ap.broadcast %[[WHOLE]] {{.*}} -> "[1, 8, 2, 4]">
// CHECK-NEXT: ap.attention
!q = tensor<1x8x2x4xf32>
!x = tensor<1x8x4xf32>
!w = tensor<4x4xf32>
module attributes {dist.mesh = "sep=2", dist.strategy = "mesh: 'sep=2'"} {
  ap.global input @q : !q {dist.axes = "_,sep,_,_"}
  ap.global input @x : !x {dist.axes = "_,sep,_"}
  ap.global parameter @w : !w
  ap.entry @train {
    %q = ap.read @q : !q
    %x = ap.read @x : !x
    %w = ap.read @w : !w
    %a = ap.dot "bsk,kn->bsn" %x, %w : (!x, !w) -> !x
    %k = ap.broadcast %a dims [0, 1, 3] : !x -> !q
    %y, %lse = ap.attention %q, %k, %q mask() dims [] {keep_scale = 1.0, scale = 0.5}
        : (!q, !q, !q) -> (!q, tensor<1x2x8xf32>) {
      %true = ap.constant dense<true> : tensor<i1>
      ap.yield %true, %true : tensor<i1>, tensor<i1>
    }
    %loss = ap.reduce sum %y dims [0, 1, 2, 3] : !q -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
