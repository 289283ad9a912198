// RUN: autopar-opt %s --split-input-file --ap-fuse --ap-overlap --ap-allocate \
// RUN:   --ap-verify=after=exec \
// RUN:   | FileCheck %s --implicit-check-not=exec.copy --implicit-check-not=exec.zero

// An elementwise update is computed in place, in the state. Inputs lie first in the scratch arena.
// CHECK-LABEL: dist.program
// CHECK: @x : {{.*}}<scratch 0 bytes 64>
// CHECK-NEXT: @w : {{.*}}<state 0 bytes 64>
// CHECK: ap.fusion{{.*}}<state 0 bytes 64>
!t = tensor<4x4xf32>
dist.program ranks [0] {
  ap.global input @x : !t
  ap.global parameter @w : !t
  ap.entry @train {
    %x = ap.read @x : !t
    %w = ap.read @w : !t
    %new = ap.sub %w, %x : !t
    ap.write @w, %new : !t
  }
}

// -----

// A matmul cannot overwrite its operand, so its result is copied to the state.
// CHECK-LABEL: dist.program
// CHECK: %[[NEW:.*]] = ap.dot {{.*}}<scratch 0 bytes 64>
// CHECK-NEXT: exec.copy %[[NEW]] to <state 0 bytes 64>
// CHECK-NEXT: ap.write @w
!t = tensor<4x4xf32>
dist.program ranks [0] {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %new = ap.dot "mk,kn->mn" %w, %w : (!t, !t) -> !t
    ap.write @w, %new : !t
  }
}

// -----

// So is an update whose old value is still needed.
// CHECK-LABEL: dist.program
// CHECK: %[[NEW:.*]] = ap.fusion{{.*}}<scratch
// CHECK: ap.dot
// CHECK-NEXT: exec.copy %[[NEW]] to <state 0 bytes 64>
!t = tensor<4x4xf32>
dist.program ranks [0] {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %new = ap.exp %w : !t
    ap.write @w, %new : !t
    %y = ap.dot "mk,kn->mn" %new, %w : (!t, !t) -> !t
    ap.output "y", %y : !t
  }
}

// -----

// A kernel takes over the memory of an operand that dies, but not of one that lives on.
// CHECK-LABEL: dist.program
// CHECK: ap.dot {{.*}}<scratch [[#FIRST:]] bytes 64>
// CHECK-NEXT: ap.fusion{{.*}}<scratch [[#FIRST]] bytes 64>
// CHECK: ap.dot {{.*}}<scratch [[#SECOND:]] bytes 64>
// CHECK-NOT: <scratch [[#SECOND]] bytes
// CHECK: ap.tanh
!t = tensor<4x4xf32>
dist.program ranks [0] {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %a = ap.dot "mk,kn->mn" %w, %w : (!t, !t) -> !t
    %b = ap.exp %a : !t
    %c = ap.dot "mk,kn->mn" %b, %w : (!t, !t) -> !t
    %d = ap.tanh %c : !t
    ap.output "c", %c : !t
    ap.output "d", %d : !t
  }
}

// -----

// Tensors whose lifetimes do not overlap share an offset, so a chain needs room for two.
// CHECK-LABEL: dist.program
// CHECK: exec.scratch_bytes = 128
// CHECK: ap.dot {{.*}}<scratch [[#EVEN:]] bytes 64>
// CHECK-NEXT: ap.dot {{.*}}<scratch [[#64 - EVEN]] bytes 64>
// CHECK-NEXT: ap.dot {{.*}}<scratch [[#EVEN]] bytes 64>
// CHECK-NEXT: ap.dot {{.*}}<scratch [[#64 - EVEN]] bytes 64>
!t = tensor<4x4xf32>
dist.program ranks [0] {
  ap.global parameter @w : !t
  ap.entry @train {
    %w = ap.read @w : !t
    %a = ap.dot "mk,kn->mn" %w, %w : (!t, !t) -> !t
    %b = ap.dot "mk,kn->mn" %a, %w : (!t, !t) -> !t
    %c = ap.dot "mk,kn->mn" %b, %w : (!t, !t) -> !t
    %d = ap.dot "mk,kn->mn" %c, %w : (!t, !t) -> !t
    ap.output "y", %d : !t
  }
}

// -----

// A bucket's tensors lie side by side. An operand is computed in its place there, or else copied.
// CHECK-LABEL: dist.program
// CHECK: %[[W:.*]] = ap.read @w
// CHECK: ap.dot {{.*}}<scratch 0 bytes 64>
// CHECK-NEXT: exec.copy %[[W]] to <scratch 64 bytes 64>
// CHECK-NEXT: exec.start
// CHECK: exec.wait {{.*}}<scratch 0 bytes 64>, #exec.buffer<scratch 64 bytes 64>]
!t = tensor<4x4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.global parameter @w : !t
    ap.entry @train {
      %w = ap.read @w : !t
      %a = ap.dot "mk,kn->mn" %w, %w : (!t, !t) -> !t
      %sums:2 = dist.bucket(%a, %w) : (!t, !t) -> (!t, !t) {
      ^bb0(%first: !t, %second: !t):
        %0 = dist.all_reduce %first <"[4, 4] partial(dp)" -> "[4, 4]"> : !t -> !t
        %1 = dist.all_reduce %second <"[4, 4] partial(dp)" -> "[4, 4]"> : !t -> !t
        ap.yield %0, %1 : !t, !t
      }
      ap.output "a", %sums#0 : !t
      ap.output "w", %sums#1 : !t
    }
  }
}

// -----

// A collective owns its operand until its wait, so the matmul in between lies elsewhere.
// CHECK-LABEL: dist.program
// CHECK: exec.scratch_bytes = 256
// CHECK: ap.dot {{.*}}<scratch [[#OPERAND:]] bytes 64>
// CHECK-NEXT: exec.start
// CHECK-NOT: <scratch [[#OPERAND]] bytes
// CHECK: ap.dot
// CHECK-NOT: <scratch [[#OPERAND]] bytes
// CHECK: ap.output
!t = tensor<4x4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.global parameter @w : !t
    ap.entry @train {
      %w = ap.read @w : !t
      %a = ap.dot "mk,kn->mn" %w, %w : (!t, !t) -> !t
      %all = dist.all_gather %a <"[8:dp, 4]" -> "[8, 4]"> : !t -> tensor<8x4xf32>
      %b = ap.dot "mk,nk->mn" %w, %w : (!t, !t) -> !t
      ap.output "all", %all : tensor<8x4xf32>
      ap.output "b", %b : !t
    }
  }
}

// -----

// A loop's total is updated in place if its kernel allows, and else is copied back.
// CHECK-LABEL: dist.program
// CHECK: ap.dot {{.*}}<scratch [[#SUM:]] bytes 64>
// CHECK: ap.dot {{.*}}<scratch [[#POWER:]] bytes 64>
// CHECK: dist.repeat
// CHECK:   ap.fusion{{.*}}<scratch [[#SUM]] bytes 64>
// CHECK:   %[[NEXT:.*]] = ap.dot
// CHECK-NEXT:   exec.copy %[[NEXT]] to <scratch [[#POWER]] bytes 64>
// CHECK-NEXT:   ap.yield
!t = tensor<4x4xf32>
module attributes {dist.mesh = "micro=2"} {
  dist.program ranks [0] {
    ap.global parameter @w : !t
    ap.entry @train {
      %w = ap.read @w : !t
      %a = ap.dot "mk,kn->mn" %w, %w : (!t, !t) -> !t
      %b = ap.dot "mk,kn->mn" %a, %w : (!t, !t) -> !t
      %y:2 = dist.repeat 2 from 0 inputs(%w : !t) totals(%a, %b : !t, !t) {
      ^bb0(%term: !t, %sum: !t, %power: !t):
        %0 = ap.add %sum, %term : !t
        %1 = ap.dot "mk,kn->mn" %power, %0 : (!t, !t) -> !t
        ap.yield %0, %1 : !t, !t
      }
      ap.output "sum", %y#0 : !t
      ap.output "power", %y#1 : !t
    }
  }
}

// -----

// What a pipeline's backward task needs lies in a frame. Two micro-batches are in flight here, so
// the third takes the first one's frame.
// CHECK-LABEL: dist.program
// CHECK: dist.repeat 3 {{.*}}exec.frames = array<i64: [[#FIRST:]], [[#FIRST + 64]], [[#FIRST]]>
// CHECK:   ap.dot {{.*}}<scratch 0 bytes 64 frame 1>
// CHECK-NEXT:   dist.suspend
!t = tensor<4x4xf32>
module attributes {dist.mesh = "micro=3,pp=2"} {
  dist.program ranks [0] {
    ap.global parameter @w : !t
    ap.entry @train
        attributes {dist.schedule = [#dist.schedule<"F0.0 F0.1 B0.0 F0.2 B0.1 B0.2">]} {
      %w = ap.read @w : !t
      %start = ap.dot "mk,kn->mn" %w, %w : (!t, !t) -> !t
      %y = dist.repeat 3 from 0 inputs(%w : !t) totals(%start : !t) attributes {chunk = 0} {
      ^bb0(%weight: !t, %total: !t):
        %saved = ap.dot "mk,kn->mn" %weight, %weight : (!t, !t) -> !t
        dist.suspend
        %next = ap.add %total, %saved : !t
        ap.yield %next : !t
      }
      ap.output "y", %y : !t
    }
  }
}

// -----

// A scatter adds into its result, which is cleared first.
// CHECK-LABEL: dist.program
// CHECK: exec.zero <scratch [[#TABLE:]] bytes 128>
// CHECK-NEXT: ap.fusion{{.*}}<scratch [[#TABLE]] bytes 128>
// CHECK: ap.scatter_add
!t = tensor<4x4xf32>
dist.program ranks [0] {
  ap.global input @x : !t
  ap.global input @ids : tensor<4x4xi64>
  ap.entry @train {
    %x = ap.read @x : !t
    %ids = ap.read @ids : tensor<4x4xi64>
    %table = ap.scatter_add %x[%ids] dims [-1, 1] : (!t, tensor<4x4xi64>) -> tensor<8x4xf32>
    ap.output "y", %table : tensor<8x4xf32>
  }
}
