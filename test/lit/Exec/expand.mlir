// DEFINE: %{target} =
// DEFINE: %{expand} = echo "target: '%{target}'" > %t && \
// DEFINE:   autopar-opt %s --ap-parallelize=strategy=%t --ap-fuse --ap-expand --ap-strip-origins \
// DEFINE:   | FileCheck %s --implicit-check-not=exec. --check-prefix

// Equal layers share one expansion, of kernels and matmuls. A layer with another mask has its own.
// cuDNN has no kernel for f32.
// REDEFINE: %{target} = cuda
// RUN: %{expand}=GPU
// GPU: = ap.attention {{.*}}exec.fallback = @[[FULL:[a-z_.0-9]+]], exec.reason = "{{.*}} f32
// GPU: = ap.attention {{.*}}exec.fallback = @[[FULL]], exec.reason
// GPU: = ap.attention {{.*}}exec.fallback = @[[CAUSAL:[a-z_.0-9]+]], exec.reason
// GPU: exec.expansion @[[FULL]] {
// GPU-NOT: = ap.attention
// GPU:   ap.dot
// GPU:   ap.exp %
// GPU:   ap.dot
// GPU: exec.expansion @[[CAUSAL]] {
// GPU-NOT: = ap.attention

// A CPU needs no fallback.
// REDEFINE: %{target} = cpu
// RUN: %{expand}=CPU
// CPU-COUNT-3: = ap.attention

!t = tensor<2x2x8x4xf32>
ap.global input @x : !t
ap.entry @evaluate {
  %x = ap.read @x : !t
  %a = ap.sdpa %x, %x, %x : (!t, !t, !t) -> !t loc("h.0")
  %p = ap.tanh %a : !t loc("h.0")
  %b = ap.sdpa %p, %p, %p : (!t, !t, !t) -> !t loc("h.1")
  %q = ap.tanh %b : !t loc("h.1")
  %c = ap.sdpa %q, %q, %q {causal} : (!t, !t, !t) -> !t loc("h.2")
  ap.output "y", %c : !t
}
