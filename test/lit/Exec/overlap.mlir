// RUN: autopar-opt %s --split-input-file --ap-overlap | FileCheck %s --implicit-check-not=exec.

// A collective starts in its place, and its wait stands before the first use of its result.
// CHECK-LABEL: dist.program
// CHECK: %[[TOKEN:.*]] = exec.start
// CHECK: dist.all_reduce
// CHECK: %[[OTHER:.*]] = ap.dot
// CHECK-NEXT: %[[SUM:.*]] = exec.wait %[[TOKEN]]
// CHECK-NEXT: ap.dot "mk,kn->mn" %[[SUM]], %[[OTHER]]
!t = tensor<4x4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.global input @x : !t
    ap.entry @train {
      %x = ap.read @x : !t
      %sum = dist.all_reduce %x <"[4, 4] partial(dp)" -> "[4, 4]"> : !t -> !t
      %a = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t
      %b = ap.dot "mk,kn->mn" %sum, %a : (!t, !t) -> !t
      %c = ap.dot "mk,kn->mn" %sum, %b : (!t, !t) -> !t
      ap.output "y", %c : !t
    }
  }
}

// -----

// A view or an output does not hasten the wait: both move behind the computation.
// CHECK-LABEL: dist.program
// CHECK: exec.start
// CHECK: ap.dot
// CHECK-NEXT: %[[SUM:.*]] = exec.wait
// CHECK-NEXT: %[[VIEW:.*]] = ap.transpose %[[SUM]]
// CHECK-NEXT: ap.output "sum", %[[VIEW]]
// CHECK-NEXT: ap.output "y"
!t = tensor<4x4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.global input @x : !t
    ap.entry @train {
      %x = ap.read @x : !t
      %sum = dist.all_reduce %x <"[4, 4] partial(dp)" -> "[4, 4]"> : !t -> !t
      %view = ap.transpose %sum dims [1, 0] : !t -> !t
      ap.output "sum", %view : !t
      %y = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t
      ap.output "y", %y : !t
    }
  }
}

// -----

// A collective ends with its task, although only the next task uses its result.
// CHECK-LABEL: dist.program
// CHECK: exec.start
// CHECK: ap.dot
// CHECK-NEXT: exec.wait
// CHECK-NEXT: dist.suspend
// CHECK-NEXT: ap.dot
!t = tensor<4x4xf32>
module attributes {dist.mesh = "micro=2,dp=2"} {
  dist.program ranks [0, 1] {
    ap.global input @x : !t
    ap.entry @train {
      %x = ap.read @x : !t
      %y = dist.repeat 2 from 0 totals(%x : !t) attributes {chunk = 0} {
      ^bb0(%total: !t):
        %sum = dist.all_reduce %total <"[4, 4] partial(dp)" -> "[4, 4]"> : !t -> !t
        %a = ap.dot "mk,kn->mn" %total, %total : (!t, !t) -> !t
        dist.suspend
        %b = ap.dot "mk,kn->mn" %a, %a : (!t, !t) -> !t
        %c = ap.dot "mk,kn->mn" %sum, %b : (!t, !t) -> !t
        ap.yield %c : !t
      }
      ap.output "y", %y : !t
    }
  }
}

// -----

// A reduce-scatter ends before the next one starts. An all-reduce runs on beside both.
// CHECK-LABEL: dist.program
// CHECK: %[[REDUCE:.*]] = exec.start
// CHECK: dist.all_reduce
// CHECK: %[[FIRST:.*]] = exec.start
// CHECK: dist.reduce_scatter
// CHECK: ap.dot
// CHECK-NEXT: exec.wait %[[FIRST]]
// CHECK-NEXT: %[[SECOND:.*]] = exec.start
// CHECK: dist.reduce_scatter
// CHECK: ap.dot
// CHECK-NEXT: exec.wait %[[REDUCE]]
// CHECK-NEXT: exec.wait %[[SECOND]]
// CHECK-NEXT: ap.output
!t = tensor<4x4xf32>
!shard = tensor<2x4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.global input @x : !t
    ap.entry @train {
      %x = ap.read @x : !t
      %sum = dist.all_reduce %x <"[4, 4] partial(dp)" -> "[4, 4]"> : !t -> !t
      %first = dist.reduce_scatter %x <"[4, 4] partial(dp)" -> "[4:dp, 4]"> : !t -> !shard
      %a = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t
      %second = dist.reduce_scatter %a <"[4, 4] partial(dp)" -> "[4:dp, 4]"> : !t -> !shard
      %b = ap.dot "mk,kn->mn" %a, %a : (!t, !t) -> !t
      ap.output "sum", %sum : !t
      ap.output "first", %first : !shard
      ap.output "second", %second : !shard
      ap.output "y", %b : !t
    }
  }
}

// -----

// A bucket is one start, and one wait before the first use of any of its results.
// CHECK-LABEL: dist.program
// CHECK-NOT: dist.bucket
// CHECK: %[[TOKEN:.*]] = exec.start(%{{.*}}, %{{.*}} :
// CHECK-NEXT: ^bb0
// CHECK-NEXT:   dist.all_reduce
// CHECK-NEXT:   dist.all_reduce
// CHECK-NEXT:   ap.yield
// CHECK-NEXT: }
// CHECK-NEXT: ap.dot
// CHECK-NEXT: %[[SUMS:.*]]:2 = exec.wait %[[TOKEN]]
// CHECK-NEXT: ap.dot "mk,kn->mn" %[[SUMS]]#1
// CHECK-NEXT: ap.dot "mk,kn->mn" %[[SUMS]]#0
!t = tensor<4x4xf32>
module attributes {dist.mesh = "dp=2"} {
  dist.program ranks [0, 1] {
    ap.global input @x : !t
    ap.entry @train {
      %x = ap.read @x : !t
      %a = ap.dot "mk,kn->mn" %x, %x : (!t, !t) -> !t
      %sums:2 = dist.bucket(%x, %a) : (!t, !t) -> (!t, !t) {
      ^bb0(%first: !t, %second: !t):
        %0 = dist.all_reduce %first <"[4, 4] partial(dp)" -> "[4, 4]"> : !t -> !t
        %1 = dist.all_reduce %second <"[4, 4] partial(dp)" -> "[4, 4]"> : !t -> !t
        ap.yield %0, %1 : !t, !t
      }
      %b = ap.dot "mk,kn->mn" %a, %a : (!t, !t) -> !t
      %c = ap.dot "mk,kn->mn" %sums#1, %b : (!t, !t) -> !t
      %d = ap.dot "mk,kn->mn" %sums#0, %c : (!t, !t) -> !t
      ap.output "y", %d : !t
    }
  }
}
