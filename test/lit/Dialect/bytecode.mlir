// The bytecode that release 0.1 wrote reads as its text does, with the same locations.
// DEFINE: %{print} = autopar-opt --mlir-print-debuginfo --mlir-print-local-scope
// RUN: cd %S/../../fixtures/release-0.1
// RUN: %{print} every-op.mlir -o %t.text
// RUN: %{print} every-op.mlirbc | diff %t.text -

// New bytecode also keeps the attributes that release 0.1 did not have.
// RUN: autopar-opt %s --emit-bytecode | autopar-opt | FileCheck %s
// CHECK: @w : tensor<4xf32> {has_gradient, names = ["a", "b"], trained}
// CHECK-NEXT: @v : tensor<4xf32>{{$}}
// CHECK: below 1 {message = "x must be positive", subject = "the model"}
// CHECK-NEXT: below 2 {message = "y must be finite"}
// CHECK-NEXT: below 3 :
ap.global parameter @w : tensor<4xf32> {has_gradient, names = ["a", "b"], trained}
ap.global parameter @v : tensor<4xf32>
ap.entry @train {
  %i = ap.iota dim 0 : tensor<4xi64>
  ap.check_index %i below 1 {message = "x must be positive", subject = "the model"} : tensor<4xi64>
  ap.check_index %i below 2 {message = "y must be finite"} : tensor<4xi64>
  ap.check_index %i below 3 : tensor<4xi64>
}
