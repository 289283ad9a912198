// RUN: autopar-opt %s --ap-prune | FileCheck %s --check-prefix=ALL
// RUN: autopar-opt %s --ap-prune='outputs=features=body inputs=x' | FileCheck %s \
// RUN:   --implicit-check-not=ap.global --implicit-check-not=ap.entry --implicit-check-not=ap.output
// RUN: not autopar-opt %s --ap-prune=outputs=bodi 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: not autopar-opt %s --ap-prune=outputs=loss,loss=body 2>&1 | FileCheck %s --check-prefix=TWICE
// RUN: not autopar-opt %s --ap-prune=inputs=x 2>&1 | FileCheck %s --check-prefix=MISSING
// RUN: not autopar-opt %s --ap-prune='outputs=body inputs=x,y' 2>&1 | FileCheck %s --check-prefix=UNUSED
// RUN: not autopar-opt %s --ap-prune=inputs=z 2>&1 | FileCheck %s --check-prefix=INPUT

// ALL-NOT: @seen
// ALL: ap.entry @evaluate
// ALL: rate = 0.0
// ALL-NOT: ap.write
// ALL: ap.output "loss"

// CHECK: ap.global input @x
// CHECK: ap.global parameter @body.weight
// CHECK: ap.entry @evaluate
// CHECK: %[[LAST:.*]] = ap.dropout
// CHECK-NEXT: ap.compare
// CHECK-NEXT: ap.assert %{{.*}}, "x is NaN"
// CHECK-NEXT: ap.output "features", %[[LAST]]

// UNKNOWN: 'bodi' is neither an output nor a module whose result the program uses; did you mean 'body'?
// TWICE: 'loss' is named twice
// MISSING: the outputs also need 'y'
// UNUSED: the outputs do not need 'y'
// INPUT: the program has no input 'z'
ap.global input @x : tensor<4xf32>
ap.global input @y : tensor<4xf32>
ap.global parameter @body.weight : tensor<4xf32>
ap.global parameter @head.weight : tensor<4xf32>
ap.global buffer @seen : tensor<4xf32>
ap.entry @train {
  %x = ap.read @x : tensor<4xf32>
  %y = ap.read @y : tensor<4xf32>
  %body = ap.read @body.weight : tensor<4xf32>
  %head = ap.read @head.weight : tensor<4xf32>
  %0 = ap.mul %x, %body : tensor<4xf32> loc("body"("model.py":1:0))
  %1 = ap.dropout %0 {id = 0, rate = 0.5} : tensor<4xf32> loc("body.drop"("model.py":2:0))
  %2 = ap.mul %1, %head : tensor<4xf32> loc("head"("model.py":3:0))
  %3 = ap.sub %2, %y : tensor<4xf32>
  %x_ok = ap.compare eq %x, %x : tensor<4xf32>
  ap.assert %x_ok, "x is NaN" : tensor<4xi1>
  %y_ok = ap.compare ge %y, %x : tensor<4xf32>
  ap.assert %y_ok, "y is below x" : tensor<4xi1>
  %loss = ap.reduce sum %3 dims [0] : tensor<4xf32> -> tensor<f32>
  ap.write @seen, %x : tensor<4xf32>
  ap.output "loss", %loss : tensor<f32>
}
