// One model under several strategies. Its three gradients have 64 bytes each.
// DEFINE: %{keys} =
// DEFINE: %{bucket} = echo "optimizer {type: 'sgd'} %{keys}" > %t && \
// DEFINE:   autopar-opt %s --ap-annotate=strategy=%t --ap-amp --ap-decompose --ap-factorize \
// DEFINE:     --ap-complete --ap-stages --ap-backward --ap-optimizer --ap-complete --ap-reshard \
// DEFINE:     --ap-place --ap-bucket \
// DEFINE:   | FileCheck %s --implicit-check-not=dist.bucket --check-prefix

// Small gradients share a bucket, which starts when the last is ready.
// REDEFINE: %{keys} = mesh: 'dp=2'
// RUN: %{bucket}=ONE
// ONE: dist.bucket(
// ONE-NEXT: ^bb0
// ONE-NEXT:   dist.all_reduce
// ONE-NEXT:   dist.all_reduce
// ONE-NEXT:   dist.all_reduce
// ONE-NEXT:   ap.yield

// The last bucket has a size of its own. The one before starts while the backward pass still runs.
// A collective that starts alone needs no `dist.bucket`.
// REDEFINE: %{keys} = mesh: 'dp=2' communication {bucket_bytes: 128 last_bucket_bytes: 64}
// RUN: %{bucket}=TWO
// TWO: dist.bucket(
// TWO-NEXT: ^bb0
// TWO-NEXT:   dist.all_reduce
// TWO-NEXT:   dist.all_reduce
// TWO-NEXT:   ap.yield
// TWO: = ap.dot
// TWO: dist.all_reduce

// Gradients travel as f32 unless the strategy says otherwise.
// REDEFINE: %{keys} = mesh: 'dp=2' amp {}
// RUN: %{bucket}=WIDE
// WIDE: dist.bucket(
// WIDE-COUNT-3:   dist.all_reduce {{.*}} -> tensor<4x4xf32>
// WIDE-NEXT:   ap.yield
// REDEFINE: %{keys} = mesh: 'dp=2' amp {} communication {fp32_allreduce: false}
// RUN: %{bucket}=NARROW
// NARROW: dist.bucket(
// NARROW-COUNT-3:   dist.all_reduce {{.*}} -> tensor<4x4xbf16>
// NARROW-NEXT:   ap.yield

// A hierarchical all-reduce has three steps, each a bucket.
// REDEFINE: %{keys} = mesh: 'dp=4' \
// REDEFINE:   communication {hierarchical_allreduce: true ranks_per_machine: 2}
// RUN: %{bucket}=MACHINES
// MACHINES: dist.bucket(
// MACHINES-COUNT-3:   dist.reduce_scatter
// MACHINES-NEXT:   ap.yield
// MACHINES: dist.bucket(
// MACHINES-COUNT-3:   dist.all_reduce
// MACHINES-NEXT:   ap.yield
// MACHINES: dist.bucket(
// MACHINES-COUNT-3:   dist.all_gather
// MACHINES-NEXT:   ap.yield

// Buckets rotate over the communicators.
// REDEFINE: %{keys} = mesh: 'dp=2' \
// REDEFINE:   communication {bucket_bytes: 1 last_bucket_bytes: 1 \
// REDEFINE:   nccl_comm_num: 2 ranks_per_machine: 1}
// RUN: %{bucket}=ROTATE
// ROTATE: dist.all_reduce {{.*}}"[4, 4]"> {{.*}}dist.communicator = 0
// ROTATE: dist.all_reduce {{.*}}"[4, 4]"> {{.*}}dist.communicator = 1
// ROTATE: dist.all_reduce {{.*}}"[4, 4]"> {{.*}}dist.communicator = 0

// Only gradients of one stage share a bucket.
// REDEFINE: %{keys} = mesh: 'dp=2,pp=2' pipeline {cuts: 'v'}
// RUN: %{bucket}=STAGES
// STAGES: dist.bucket(
// STAGES-NEXT: ^bb0
// STAGES-NEXT:   dist.all_reduce {{.*}} stages(1)">
// STAGES-NEXT:   dist.all_reduce {{.*}} stages(1)">
// STAGES-NEXT:   ap.yield
// STAGES: dist.all_reduce {{.*}}"[4, 4] stages(0)">

!t = tensor<4x4xf32>
ap.global input @x : !t
ap.global parameter @u : !t
ap.global parameter @v : !t
ap.global parameter @w : !t
ap.entry @train {
  %x = ap.read @x : !t
  %u = ap.read @u : !t
  %v = ap.read @v : !t
  %w = ap.read @w : !t
  %a = ap.dot "mk,kn->mn" %x, %u : (!t, !t) -> !t
  %b = ap.dot "mk,kn->mn" %a, %v : (!t, !t) -> !t
  %c = ap.dot "mk,kn->mn" %b, %w : (!t, !t) -> !t
  %loss = ap.reduce sum %c dims [0, 1] : !t -> tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}
