// A classifier with one hidden layer: 32 samples of 16 features, 64 hidden units, 4 classes.
// The program is serial; mlp.json says how to parallelise and train it.
//
//   python examples/make_data.py mlp /tmp/mlp
//   autopar compile examples/mlp.mlir --strategy examples/mlp.json -o /tmp/mlp/mlp.apx
//   autopar-run /tmp/mlp/mlp.apx --weights /tmp/mlp/weights.safetensors \
//       --batches /tmp/mlp/batches.safetensors

// Batches and weights are looked up by these names.
ap.global input @features : tensor<32x16xf32>
ap.global input @labels : tensor<32xi64>
ap.global parameter @hidden.weight : tensor<64x16xf32>
ap.global parameter @hidden.bias : tensor<64xf32>
ap.global parameter @head.weight : tensor<4x64xf32>
ap.global parameter @head.bias : tensor<4xf32>

// Only the forward pass is written. The compiler adds the gradients of "loss", the update, and an
// entry that evaluates.
ap.entry @train {
  %features = ap.read @features : tensor<32x16xf32>
  %hidden_weight = ap.read @hidden.weight : tensor<64x16xf32>
  %hidden_bias = ap.read @hidden.bias : tensor<64xf32>
  %hidden = ap.linear %features, %hidden_weight, %hidden_bias
      : (tensor<32x16xf32>, tensor<64x16xf32>, tensor<64xf32>) -> tensor<32x64xf32>
  %active = ap.relu %hidden : tensor<32x64xf32>

  %head_weight = ap.read @head.weight : tensor<4x64xf32>
  %head_bias = ap.read @head.bias : tensor<4xf32>
  %logits = ap.linear %active, %head_weight, %head_bias
      : (tensor<32x64xf32>, tensor<4x64xf32>, tensor<4xf32>) -> tensor<32x4xf32>

  %labels = ap.read @labels : tensor<32xi64>
  %loss = ap.cross_entropy mean %logits, %labels
      : (tensor<32x4xf32>, tensor<32xi64>) -> tensor<f32>
  ap.output "loss", %loss : tensor<f32>
}
