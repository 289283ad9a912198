// The documents are counted at each place where the positions do not grow by 1.
// DEFINE: %{edit} =
// DEFINE: %{check} = sed '%{edit}' %s | autopar-opt --ap-annotate --ap-decompose --ap-strip-origins \
// DEFINE:   | FileCheck %s --check-prefix

// Within a document, positions then compare as indices do.
// RUN: %{check}=INDICES
// INDICES: %[[DOCUMENTS:.*]] = ap.scan
// INDICES: %[[IOTA:.*]] = ap.iota dim 0 : tensor<8xi64>
// INDICES: ap.attention {{.*}} mask(%[[IOTA]], %[[IOTA]], %[[DOCUMENTS]], %[[DOCUMENTS]])

// They do not if they grow by 2, or if the mask needs more of them than their difference.
// REDEFINE: %{edit} = s/dense<1>/dense<2>/
// RUN: %{check}=POSITIONS
// REDEFINE: %{edit} = s/compare le %%key, %%query/compare le %%key, %%ceiling/
// RUN: %{check}=POSITIONS
// POSITIONS: %[[POSITIONS:.*]] = ap.read @positions
// POSITIONS: ap.attention {{.*}} mask(%[[POSITIONS]], %[[POSITIONS]],

// The positions 0, 1, 2 and so on are one document.
// REDEFINE: %{edit} = s/ap.read @positions/ap.iota dim 1/
// RUN: %{check}=ONE
// ONE-NOT: ap.scan
// ONE: ap.attention {{.*}} mask(%[[IOTA:[0-9]+]], %[[IOTA]]) dims

!x = tensor<2x1x8x4xf32>
!p = tensor<2x8xi64>
!i = tensor<2x1x8x8xi64>
!m = tensor<2x1x8x8xi1>
ap.global input @x : !x
ap.global input @positions : !p
ap.entry @evaluate {
  %x = ap.read @x : !x
  %positions = ap.read @positions : !p
  %one = ap.constant dense<1> : !p
  %less = ap.sub %positions, %one : !p
  %first = ap.slice %less dim 1 start 0 : !p -> tensor<2x1xi64>
  %longer = ap.concat %first, %positions dim 1 : (tensor<2x1xi64>, !p) -> tensor<2x9xi64>
  %before = ap.slice %longer dim 1 start 0 : tensor<2x9xi64> -> !p
  %steps = ap.sub %positions, %before : !p
  %breaks = ap.compare ne %steps, %one : !p
  %counts = ap.convert %breaks : tensor<2x8xi1> -> !p
  %documents = ap.scan %counts dim 1 : !p

  %query = ap.broadcast %positions dims [0, 2] : !p -> !i
  %key = ap.broadcast %positions dims [0, 3] : !p -> !i
  %ceiling = ap.mul %query, %query : !i
  %causal = ap.compare le %key, %query : !i
  %own = ap.broadcast %documents dims [0, 2] : !p -> !i
  %other = ap.broadcast %documents dims [0, 3] : !p -> !i
  %same = ap.compare eq %own, %other : !i
  %mask = ap.and %causal, %same : !m
  %y = ap.sdpa %x, %x, %x mask(%mask) : (!x, !x, !x, !m) -> !x
  ap.output "y", %y : !x
}
