// RUN: autopar-opt %s --split-input-file --ap-checks --ap-strip-origins | FileCheck %s

// A check on the inputs alone runs first, once for both entries, and names its input.
// CHECK: ap.entry @train {
// CHECK-NEXT: }
// CHECK: ap.entry @evaluate {
// CHECK-NEXT: }
// CHECK: ap.entry @check {
// CHECK-NEXT: %[[IDS:.*]] = ap.read @ids
// CHECK-NEXT: ap.check_index %[[IDS]] below 9 {subject = "input 'ids'"}
// CHECK-NEXT: }
ap.global input @ids : tensor<4xi64>
ap.entry @train {
  %ids = ap.read @ids : tensor<4xi64>
  ap.check_index %ids below 9 : tensor<4xi64>
}
ap.entry @evaluate {
  %ids = ap.read @ids : tensor<4xi64>
  ap.check_index %ids below 9 : tensor<4xi64>
}

// -----

// A check that reads state stays, and gates every write, also one that stood before it.
// CHECK: %[[NEW:.*]] = ap.neg
// CHECK: %[[HIGHEST:.*]] = ap.reduce max
// CHECK: %[[HIGH_VALID:.*]] = ap.and
// CHECK: ap.check_index %[[HIGHEST]] below 9 {subject = "the model"}
// CHECK: %[[LOWEST:.*]] = ap.reduce min
// CHECK: %[[LOW_VALID:.*]] = ap.and
// CHECK: %[[VALID:.*]] = ap.and %[[HIGH_VALID]], %[[LOW_VALID]]
// CHECK: ap.check_index %[[LOWEST]] below 9 {subject = "the model"}
// CHECK-DAG: %[[OLD:.*]] = ap.read @mean
// CHECK-DAG: %[[ALL:.*]] = ap.broadcast %[[VALID]]
// CHECK: %[[KEPT:.*]] = ap.select %[[ALL]], %[[NEW]], %[[OLD]]
// CHECK: ap.write @mean, %[[KEPT]]
// CHECK-NOT: @check
ap.global buffer @order : tensor<4xi64>
ap.global buffer @mean : tensor<2xf32>
ap.entry @train {
  %order = ap.read @order : tensor<4xi64>
  %mean = ap.read @mean : tensor<2xf32>
  %new = ap.neg %mean : tensor<2xf32>
  ap.write @mean, %new : tensor<2xf32>
  ap.check_index %order below 9 : tensor<4xi64>
}

// -----

// A check that needs a collective stays too, since @check runs before any communication.
// CHECK: ap.entry @train
// CHECK: ap.reduce max
// CHECK: ap.check_index {{.*}}subject = "input 'ids'"
// CHECK-NOT: @check
module attributes {dist.mesh = "dp=2"} {
  ap.global input @ids : tensor<4xi64> {dist.layout = "[4:dp]"}
  ap.entry @train {
    %ids = ap.read @ids {dist.sharding = #dist.sharding<-> "[4:dp]">} : tensor<4xi64>
    %last = ap.reduce max %ids dims [0]
        {dist.sharding = #dist.sharding<"[4:dp]" -> "[] partial_max(dp)">}
        : tensor<4xi64> -> tensor<i64>
    ap.check_index %last below 9 {dist.sharding = #dist.sharding<"[]">} : tensor<i64>
  }
}
