// RUN: autopar-opt %s --canonicalize | FileCheck %s

ap.global input @x : tensor<2x4xf32>
ap.global input @i : tensor<2x4xi64>
ap.global input @w : tensor<6x4xf32>
ap.global input @h : tensor<2x4xbf16>
ap.global input @v : tensor<4xf32>

// CHECK-LABEL: @whole_power {
// CHECK-NEXT: %[[X:.*]] = ap.read
// CHECK-NEXT: %[[SQUARE:.*]] = ap.mul %[[X]], %[[X]]
// CHECK-NEXT: ap.mul %[[SQUARE]], %[[X]]
ap.entry @whole_power {
  %v = ap.read @v : tensor<4xf32>
  %three = ap.constant dense<3.0> : tensor<4xf32>
  %0 = ap.pow %v, %three : tensor<4xf32>
  ap.output "y", %0 : tensor<4xf32>
}

// CHECK-LABEL: @half_power {
// CHECK: ap.rsqrt
ap.entry @half_power {
  %v = ap.read @v : tensor<4xf32>
  %half = ap.constant dense<-0.5> : tensor<4xf32>
  %0 = ap.pow %v, %half : tensor<4xf32>
  ap.output "y", %0 : tensor<4xf32>
}

// CHECK-LABEL: @transposed_broadcast {
// CHECK-NEXT: ap.read
// CHECK-NEXT: ap.broadcast %{{.*}} dims [0] : tensor<4xf32> -> tensor<4x2xf32>
// CHECK-NEXT: ap.output
ap.entry @transposed_broadcast {
  %v = ap.read @v : tensor<4xf32>
  %0 = ap.broadcast %v dims [1] : tensor<4xf32> -> tensor<2x4xf32>
  %1 = ap.transpose %0 dims [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
  ap.output "y", %1 : tensor<4x2xf32>
}

// CHECK-LABEL: @broadcast_that_only_reorders {
// CHECK: ap.transpose %{{.*}} dims [1, 0]
ap.entry @broadcast_that_only_reorders {
  %x = ap.read @x : tensor<2x4xf32>
  %0 = ap.broadcast %x dims [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
  ap.output "y", %0 : tensor<4x2xf32>
}

// CHECK-LABEL: @reshape_and_back {
// CHECK-NEXT: %[[X:.*]] = ap.read
// CHECK-NEXT: ap.output "y", %[[X]]
ap.entry @reshape_and_back {
  %x = ap.read @x : tensor<2x4xf32>
  %0 = ap.reshape %x : tensor<2x4xf32> -> tensor<8xf32>
  %1 = ap.reshape %0 : tensor<8xf32> -> tensor<2x4xf32>
  ap.output "y", %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @broadcast_iota {
// CHECK-NEXT: ap.iota dim 1 : tensor<2x4xi64>
// CHECK-NEXT: ap.output
ap.entry @broadcast_iota {
  %0 = ap.iota dim 0 : tensor<4xi64>
  %1 = ap.broadcast %0 dims [1] : tensor<4xi64> -> tensor<2x4xi64>
  ap.output "y", %1 : tensor<2x4xi64>
}

// CHECK-LABEL: @sliced_iota {
// CHECK-DAG: %[[START:.*]] = ap.constant dense<3> : tensor<2xi64>
// CHECK-DAG: %[[IOTA:.*]] = ap.iota dim 0 : tensor<2xi64>
// CHECK: ap.add %[[IOTA]], %[[START]]
ap.entry @sliced_iota {
  %0 = ap.iota dim 0 : tensor<8xi64>
  %1 = ap.slice %0 dim 0 start 3 : tensor<8xi64> -> tensor<2xi64>
  ap.output "y", %1 : tensor<2xi64>
}

// CHECK-LABEL: @product_absorbs_transposes {
// CHECK-NOT: ap.transpose
// CHECK: ap.dot "mk,nk->nm"
// CHECK-NEXT: ap.output
ap.entry @product_absorbs_transposes {
  %x = ap.read @x : tensor<2x4xf32>
  %w = ap.read @w : tensor<6x4xf32>
  %0 = ap.transpose %w dims [1, 0] : tensor<6x4xf32> -> tensor<4x6xf32>
  %1 = ap.dot "mk,kn->mn" %x, %0 : (tensor<2x4xf32>, tensor<4x6xf32>) -> tensor<2x6xf32>
  %2 = ap.transpose %1 dims [1, 0] : tensor<2x6xf32> -> tensor<6x2xf32>
  ap.output "y", %2 : tensor<6x2xf32>
}

// CHECK-LABEL: @integer_product {
// CHECK: %[[TERMS:.*]] = ap.mul
// CHECK-NEXT: ap.reduce sum %[[TERMS]] dims [2] : tensor<2x2x4xi64>
ap.entry @integer_product {
  %i = ap.read @i : tensor<2x4xi64>
  %0 = ap.dot "mk,nk->mn" %i, %i : (tensor<2x4xi64>, tensor<2x4xi64>) -> tensor<2x2xi64>
  ap.output "y", %0 : tensor<2x2xi64>
}

// CHECK-LABEL: @outer_product {
// CHECK: ap.mul
// CHECK-NEXT: ap.output
ap.entry @outer_product {
  %v = ap.read @v : tensor<4xf32>
  %0 = ap.dot "m,n->mn" %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<4x4xf32>
  ap.output "y", %0 : tensor<4x4xf32>
}

// CHECK-LABEL: @gather_by_iota {
// CHECK: ap.slice %{{.*}} dim 0 start 0 : tensor<6x4xf32> -> tensor<5x4xf32>
// CHECK-NEXT: ap.broadcast %{{.*}} dims [1, 2]
ap.entry @gather_by_iota {
  %w = ap.read @w : tensor<6x4xf32>
  %0 = ap.iota dim 1 : tensor<2x5x4xi64>
  %1 = ap.gather %w[%0] dims [-1, 2] : (tensor<6x4xf32>, tensor<2x5x4xi64>) -> tensor<2x5x4xf32>
  ap.output "y", %1 : tensor<2x5x4xf32>
}

// CHECK-LABEL: @scatter_accumulates_in_f32 {
// CHECK: ap.scatter_add {{.*}} -> tensor<6x4xf32>
// CHECK-NEXT: ap.convert {{.*}} -> tensor<6x4xbf16>
ap.entry @scatter_accumulates_in_f32 {
  %i = ap.read @i : tensor<2x4xi64>
  %h = ap.read @h : tensor<2x4xbf16>
  %0 = ap.scatter_add %h[%i] dims [-1, 1] : (tensor<2x4xbf16>, tensor<2x4xi64>) -> tensor<6x4xbf16>
  ap.output "y", %0 : tensor<6x4xbf16>
}

// CHECK-LABEL: @checks_that_cannot_fail {
// CHECK-NOT: ap.check_index
// CHECK: ap.check_index %{{.*}} below 3
// CHECK-NEXT: }
ap.entry @checks_that_cannot_fail {
  %0 = ap.iota dim 0 : tensor<4xi64>
  %1 = ap.constant dense<4> : tensor<i64>
  ap.check_index %0 below 4 : tensor<4xi64>
  ap.check_index %1 below 5 : tensor<i64>
  ap.check_index %0 below 3 : tensor<4xi64>
}

// CHECK-LABEL: @check_before_broadcast {
// CHECK: ap.check_index %{{.*}} below 6 : tensor<2x4xi64>
ap.entry @check_before_broadcast {
  %i = ap.read @i : tensor<2x4xi64>
  %0 = ap.broadcast %i dims [0, 1] : tensor<2x4xi64> -> tensor<2x4x9xi64>
  ap.check_index %0 below 6 : tensor<2x4x9xi64>
}

// CHECK-LABEL: @mask_moves_into_attention {
// CHECK-NOT: ap.compare
// CHECK: ap.attention {{.*}} dims [array<i64: 2>, array<i64: 3>]
// CHECK: ap.compare ge {{.*}} : tensor<i64>
ap.entry @mask_moves_into_attention {
  %v = ap.read @v : tensor<4xf32>
  %q = ap.reshape %v : tensor<4xf32> -> tensor<1x4x1x1xf32>
  %row = ap.iota dim 0 : tensor<4x4xi64>
  %column = ap.iota dim 1 : tensor<4x4xi64>
  %causal = ap.compare ge %row, %column : tensor<4x4xi64>
  %y, %lse = ap.attention %q, %q, %q mask(%causal) dims [array<i64: 2, 3>]
      {keep_scale = 1.0, scale = 1.0}
      : (tensor<1x4x1x1xf32>, tensor<1x4x1x1xf32>, tensor<1x4x1x1xf32>, tensor<4x4xi1>)
      -> (tensor<1x4x1x1xf32>, tensor<1x1x4xf32>) {
  ^bb0(%attended: tensor<i1>):
    %kept = ap.constant dense<true> : tensor<i1>
    ap.yield %attended, %kept : tensor<i1>, tensor<i1>
  }
  ap.output "y", %y : tensor<1x4x1x1xf32>
}
