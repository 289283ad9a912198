// RUN: autopar-opt %s --canonicalize | FileCheck %s

ap.global input @x : tensor<2x4xf32>
ap.global input @i : tensor<2x4xi64>
ap.global input @b : tensor<2x4xi1>

// CHECK-LABEL: @arithmetic_identities {
// CHECK-NEXT: %[[X:.*]] = ap.read
// CHECK-NEXT: ap.output "y", %[[X]]
ap.entry @arithmetic_identities {
  %x = ap.read @x : tensor<2x4xf32>
  %zero = ap.constant dense<0.0> : tensor<2x4xf32>
  %one = ap.constant dense<1.0> : tensor<2x4xf32>
  %0 = ap.add %zero, %x : tensor<2x4xf32>
  %1 = ap.sub %0, %zero : tensor<2x4xf32>
  %2 = ap.mul %one, %1 : tensor<2x4xf32>
  %3 = ap.div %2, %one : tensor<2x4xf32>
  %4 = ap.convert %3 : tensor<2x4xf32> -> tensor<2x4xf32>
  ap.output "y", %4 : tensor<2x4xf32>
}

// CHECK-LABEL: @identities_on_the_wrong_side {
// CHECK: ap.sub
// CHECK: ap.div
ap.entry @identities_on_the_wrong_side {
  %x = ap.read @x : tensor<2x4xf32>
  %zero = ap.constant dense<0.0> : tensor<2x4xf32>
  %one = ap.constant dense<1.0> : tensor<2x4xf32>
  %0 = ap.sub %zero, %x : tensor<2x4xf32>
  %1 = ap.div %one, %0 : tensor<2x4xf32>
  ap.output "y", %1 : tensor<2x4xf32>
}

// An infinity or a NaN times zero is NaN.
// CHECK-LABEL: @times_zero {
// CHECK: ap.mul
ap.entry @times_zero {
  %x = ap.read @x : tensor<2x4xf32>
  %zero = ap.constant dense<0.0> : tensor<2x4xf32>
  %0 = ap.mul %x, %zero : tensor<2x4xf32>
  ap.output "y", %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @logical_identities {
// CHECK-NEXT: %[[X:.*]] = ap.read
// CHECK-NEXT: ap.output "y", %[[X]]
ap.entry @logical_identities {
  %b = ap.read @b : tensor<2x4xi1>
  %true = ap.constant dense<true> : tensor<2x4xi1>
  %false = ap.constant dense<false> : tensor<2x4xi1>
  %0 = ap.and %true, %b : tensor<2x4xi1>
  %1 = ap.or %0, %false : tensor<2x4xi1>
  %2 = ap.select %false, %true, %1 : tensor<2x4xi1>
  %3 = ap.select %b, %2, %2 : tensor<2x4xi1>
  ap.output "y", %3 : tensor<2x4xi1>
}

// CHECK-LABEL: @lowest_bit {
// CHECK: ap.and
ap.entry @lowest_bit {
  %i = ap.read @i : tensor<2x4xi64>
  %one = ap.constant dense<1> : tensor<2x4xi64>
  %0 = ap.and %i, %one : tensor<2x4xi64>
  ap.output "y", %0 : tensor<2x4xi64>
}

// CHECK-LABEL: @moves_that_move_nothing {
// CHECK-NEXT: %[[X:.*]] = ap.read
// CHECK-NEXT: ap.output "y", %[[X]]
ap.entry @moves_that_move_nothing {
  %x = ap.read @x : tensor<2x4xf32>
  %0 = ap.broadcast %x dims [0, 1] : tensor<2x4xf32> -> tensor<2x4xf32>
  %1 = ap.transpose %0 dims [0, 1] : tensor<2x4xf32> -> tensor<2x4xf32>
  %2 = ap.reshape %1 : tensor<2x4xf32> -> tensor<2x4xf32>
  %3 = ap.slice %2 dim 1 start 0 : tensor<2x4xf32> -> tensor<2x4xf32>
  %4 = ap.pad %3 dim 1 start 0 : tensor<2x4xf32> -> tensor<2x4xf32>
  %5 = ap.concat %4 dim 0 : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %6 = ap.reduce sum %5 dims [] : tensor<2x4xf32> -> tensor<2x4xf32>
  ap.output "y", %6 : tensor<2x4xf32>
}

// CHECK-LABEL: @uniform_constant {
// CHECK-NEXT: ap.constant dense<3.000000e+00> : tensor<5xf64>
// CHECK-NEXT: ap.output
ap.entry @uniform_constant {
  %0 = ap.constant dense<3> : tensor<i32>
  %1 = ap.broadcast %0 dims [] : tensor<i32> -> tensor<2x4xi32>
  %2 = ap.transpose %1 dims [1, 0] : tensor<2x4xi32> -> tensor<4x2xi32>
  %3 = ap.reshape %2 : tensor<4x2xi32> -> tensor<8xi32>
  %4 = ap.slice %3 dim 0 start 1 : tensor<8xi32> -> tensor<5xi32>
  %5 = ap.convert %4 : tensor<5xi32> -> tensor<5xf64>
  ap.output "y", %5 : tensor<5xf64>
}

// CHECK-LABEL: @integer_that_wraps {
// CHECK: ap.convert
ap.entry @integer_that_wraps {
  %0 = ap.constant dense<300> : tensor<i32>
  %1 = ap.convert %0 : tensor<i32> -> tensor<i8>
  ap.output "y", %1 : tensor<i8>
}
