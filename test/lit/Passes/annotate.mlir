// RUN: autopar-opt %s --split-input-file --ap-annotate --ap-strip-origins | FileCheck %s

// Patterns give axes to the globals they match, and a tied parameter answers to each of its names.
// CHECK: dist.mesh = #dist.mesh<"tp=2">
// CHECK: @a.up : {{.*}} {dist.axes = "_,tp"}
// CHECK: @b.up : {{.*}} {dist.axes = "_,tp"}
// CHECK: @table : {{.*}} {dist.axes = "tp,_",
// CHECK: @other : tensor<4xf32>{{$}}
module attributes {
  dist.strategy = "mesh: 'tp=2' layouts {key: '*.up' value: '_,tp'} layouts {key: 'head' value: 'tp,_'}"
} {
  ap.global parameter @a.up : tensor<4x8xf32>
  ap.global parameter @b.up : tensor<4x8xf32>
  ap.global parameter @table : tensor<9x4xf32> {names = ["embed", "head"]}
  ap.global parameter @other : tensor<4xf32>
  ap.entry @evaluate {}
}

// -----

// The axes' roles split the inputs, but for a scalar, a shared row and an input with a pattern.
// CHECK: @ids : {{.*}} {dist.axes = "dp+fsdp,cp"}
// CHECK: @weights : {{.*}} {dist.axes = "dp+fsdp"}
// CHECK: @positions : {{.*}} {dist.axes = "_,cp"}
// CHECK: @scale : {{.*}} {dist.axes = ""}
// CHECK: @table : {{.*}} {dist.axes = "_"}
module attributes {dist.strategy = "mesh: 'dp=2,fsdp=2,cp=2' layouts {key: 'table' value: '_'}"} {
  ap.global input @ids : tensor<8x6xi64>
  ap.global input @weights : tensor<8xf32>
  ap.global input @positions : tensor<1x6xi64>
  ap.global input @scale : tensor<f32>
  ap.global input @table : tensor<8xf32>
  ap.entry @evaluate {}
}

// -----

// The stored strategy has its defaults, and @evaluate is @train without dropout and writes.
// CHECK: dist.strategy = {{.*}}beta2\22:0.999
// CHECK: ap.entry @train
// CHECK:   ap.dropout {{.*}} rate = 5.000000e-01
// CHECK:   ap.write
// CHECK: ap.entry @evaluate
// CHECK:   ap.dropout {{.*}} rate = 0.000000e+00
// CHECK-NEXT: ap.output
module attributes {dist.strategy = "optimizer {type: 'adam'}"} {
  ap.global buffer @x : tensor<4xf32>
  ap.entry @train {
    %x = ap.read @x : tensor<4xf32>
    %y = ap.dropout %x {id = 0, rate = 0.5} : tensor<4xf32>
    ap.write @x, %y : tensor<4xf32>
    ap.output "y", %y : tensor<4xf32>
  }
}

// -----

// Without an optimizer, only @evaluate remains.
// CHECK: module
// CHECK-NEXT: ap.entry @evaluate
// CHECK-NOT: ap.entry
ap.entry @train {}
