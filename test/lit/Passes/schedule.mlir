// One model of four equal layers, on two stages, under several strategies.
// DEFINE: %{keys} =
// DEFINE: %{schedule} = echo "mesh: 'pp=2' optimizer {type: 'sgd'} %{keys}" > %t && \
// DEFINE:   autopar-opt %s --ap-annotate=strategy=%t --ap-factorize --ap-micro-batch \
// DEFINE:     --ap-complete --ap-stages --ap-backward --ap-optimizer --ap-complete --ap-reshard \
// DEFINE:     --ap-outline --ap-place --ap-schedule --ap-strip-origins
// DEFINE: %{tasks} = sed -E "s/ ?(send|recv|wait)[0-9.]+//g; s/\" F/\"F/g" \
// DEFINE:   | sed -E "s/#dist.schedule<([^>]*)>/\1/g" \
// DEFINE:   | FileCheck %s --check-prefix

// Each stage gets a list. A task is written with its chunk and micro-batch, and a transfer with its
// link and micro-batch. Evaluation has forward tasks only, and idles (2 - 1) / (2 + 2 - 1).
// REDEFINE: %{keys} = micro_batches: 2
// RUN: %{schedule} | FileCheck %s
// CHECK: ap.entry @train
// CHECK-SAME: <"F0.0 send0.0 F0.1 send0.1 recv1.0 wait0.0 wait1.0 B0.0 {{.*}} B0.1">,
// CHECK-SAME: <"recv0.0 wait0.0 F1.0 recv0.1 B1.0 send1.0 wait0.1 F1.1 {{.*}} wait1.1">]
// CHECK: ap.entry @evaluate attributes {dist.bubble = 0.3333
// CHECK-SAME: <"F0.0 send0.0 F0.1 send0.1 wait0.0 wait0.1">,
// CHECK-SAME: <"recv0.0 wait0.0 F1.0 recv0.1 wait0.1 F1.1">]

// By default a stage alternates, so the first holds two micro-batches and the last one.
// REDEFINE: %{keys} = micro_batches: 3
// RUN: %{schedule} | %{tasks}=DEFAULT
// DEFAULT: ["F0.0 F0.1 B0.0 F0.2 B0.1 B0.2", "F1.0 B1.0 F1.1 B1.1 F1.2 B1.2"]

// GPipe runs all forward tasks first.
// REDEFINE: %{keys} = micro_batches: 3 pipeline {schedule: 'gpipe'}
// RUN: %{schedule} | %{tasks}=GPIPE
// GPIPE: ["F0.0 F0.1 F0.2 B0.0 B0.1 B0.2", "F1.0 F1.1 F1.2 B1.0 B1.1 B1.2"]

// Interleaved, the chunks are dealt out in turn.
// REDEFINE: %{keys} = micro_batches: 2 pipeline {schedule: 'interleaved'}
// RUN: %{schedule} | %{tasks}=INTERLEAVED
// INTERLEAVED: "F0.0 F0.1 F2.0 F2.1 B2.0 B2.1 B0.0 B0.1",
// INTERLEAVED-SAME: "F1.0 F1.1 F3.0 B3.0 F3.1 B3.1 B1.0 B1.1"]

// Under ZB-H1 the last stage puts off its weights' gradients, since nothing waits for them.
// REDEFINE: %{keys} = micro_batches: 2 pipeline {schedule: 'zb-h1'}
// RUN: %{schedule} | %{tasks}=ZB-H1
// ZB-H1: ["F0.0 F0.1 B0.0 W0.0 B0.1 W0.1", "F1.0 B1.0 F1.1 B1.1 W1.0 W1.1"]

// Under ZB-V the chunks come back to the first stage. Where they turn, a transfer is a copy.
// REDEFINE: %{keys} = micro_batches: 2 pipeline {schedule: 'zb-v'}
// RUN: %{schedule} | %{tasks}=ZB-V
// ZB-V: ["F0.0 F0.1 F3.0 B3.0 {{[^"]*}}", "F1.0 copy1.0 F2.0 {{.*}} B2.0 copy4.0 B1.0

// One micro-batch needs no schedule.
// REDEFINE: %{keys} = micro_batches: 1
// RUN: %{schedule} | FileCheck %s --check-prefix=ONE
// ONE: ap.entry @train {

!t = tensor<4x4xf32>
ap.global input @x : !t
ap.global parameter @w : !t
ap.entry @train {
  %x = ap.read @x : !t
  %w = ap.read @w : !t
  %a = ap.dot "mk,kn->mn" %x, %w : (!t, !t) -> !t loc("h.0")
  %b = ap.dot "mk,kn->mn" %a, %w : (!t, !t) -> !t loc("h.1")
  %c = ap.dot "mk,kn->mn" %b, %w : (!t, !t) -> !t loc("h.2")
  %d = ap.dot "mk,kn->mn" %c, %w : (!t, !t) -> !t loc("h.3")
  %loss = ap.reduce sum %d dims [0, 1] : !t -> tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}
