// Each case gives `%mask` in terms of the positions `%q` and `%k`, the distance `%d` = q - k, and the
// ids `%qid` and `%kid`. The call of cuDNN shows the band that the analysis finds, and whether any
// term is left for a bias.
// DEFINE: %{mask} =
// DEFINE: %{check} = sed '/^ *MASK/c %{mask}' %s \
// DEFINE:   | autopar-opt --ap-parallelize=strategy=%t --ap-fuse --ap-expand \
// DEFINE:   | grep exec.fused_attention | FileCheck %s --check-prefix
// RUN: echo "target: 'cuda'" > %t

// REDEFINE: %{mask} = %%a = ap.compare gt %%k, %%q : !i %%mask = ap.not %%a : !m
// RUN: %{check}=CAUSAL
// CAUSAL-NOT: bias
// CAUSAL: causal, {{.*}} window = 0 :

// Neither later keys nor those 4 or more back.
// REDEFINE: %{mask} = %%a = ap.compare gt %%k, %%q : !i %%b = ap.compare ge %%d, %%four : !i \
// REDEFINE:   %%c = ap.or %%a, %%b : !m %%mask = ap.not %%c : !m
// RUN: %{check}=WINDOW
// WINDOW-NOT: bias
// WINDOW: causal, {{.*}} window = 4 :

// A strict comparison is causal, but hides more than the band does.
// REDEFINE: %{mask} = %%mask = ap.compare lt %%k, %%q : !i
// RUN: %{check}=STRICT
// STRICT: bias({{.*}} causal, {{.*}} tensor<1x1x16x16xbf16>) ->

// As in a ring, the keys have the stride of the queries and an offset that is only bounded.
// REDEFINE: %{mask} = %%a = ap.mul %%q, %%four : !i %%b = ap.mul %%k, %%four : !i \
// REDEFINE:   %%c = ap.rem %%k, %%four : !i %%e = ap.add %%b, %%c : !i \
// REDEFINE:   %%mask = ap.compare ge %%a, %%e : !i
// RUN: %{check}=STRICT

// A term that always holds is dropped.
// REDEFINE: %{mask} = %%a = ap.add %%k, %%four : !i %%mask = ap.compare ge %%a, %%four : !i
// RUN: %{check}=NONE
// NONE-NOT: {{bias|causal}}
// NONE: window = 0 :

// A prefix that all queries see is no causal mask, and a window alone is no band of cuDNN's.
// REDEFINE: %{mask} = %%a = ap.compare le %%k, %%q : !i %%b = ap.compare lt %%k, %%four : !i \
// REDEFINE:   %%mask = ap.or %%a, %%b : !m
// RUN: %{check}=BIAS
// REDEFINE: %{mask} = %%mask = ap.compare lt %%d, %%four : !i
// RUN: %{check}=BIAS
// BIAS: bias(
// BIAS-NOT: causal
// BIAS-SAME: window = 0 : {{.*}} tensor<1x1x16x16xbf16>) ->

// Documents need a row for each query, and are the same for all heads.
// REDEFINE: %{mask} = %%a = ap.compare le %%k, %%q : !i %%b = ap.compare eq %%qid, %%kid : !i \
// REDEFINE:   %%mask = ap.and %%a, %%b : !m
// RUN: %{check}=DOCUMENTS
// DOCUMENTS: bias({{.*}} causal, {{.*}} tensor<2x1x16x16xbf16>) ->

!x = tensor<2x4x16x8xbf16>
!i = tensor<2x4x16x16xi64>
!m = tensor<2x4x16x16xi1>
ap.global input @x : !x
ap.global input @ids : tensor<2x16xi64>
ap.entry @evaluate {
  %x = ap.read @x : !x
  %ids = ap.read @ids : tensor<2x16xi64>
  %qid = ap.broadcast %ids dims [0, 2] : tensor<2x16xi64> -> !i
  %kid = ap.broadcast %ids dims [0, 3] : tensor<2x16xi64> -> !i
  %q = ap.iota dim 2 : !i
  %k = ap.iota dim 3 : !i
  %d = ap.sub %q, %k : !i
  %four = ap.constant dense<4> : !i
  MASK
  %y = ap.sdpa %x, %x, %x mask(%mask) : (!x, !x, !x, !m) -> !x
  ap.output "y", %y : !x
}
