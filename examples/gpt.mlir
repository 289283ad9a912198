// A GPT with one block: 8 sequences of 16 tokens, 61 words, width 32, 4 heads of width 8.
// The program is serial; gpt.txtpb says how to parallelise and train it.
//
//   python examples/make_data.py gpt /tmp/gpt
//   autopar compile examples/gpt.mlir --strategy examples/gpt.txtpb -o /tmp/gpt/gpt.apx --report -
//   autopar-run /tmp/gpt/gpt.apx --weights /tmp/gpt/weights.safetensors \
//       --batches /tmp/gpt/batches.safetensors
//
// `loc("name")` is optional. It names the module that the report charges a collective to.

!ids = tensor<8x16xi64>
!vector = tensor<32xf32>
!stream = tensor<8x16x32xf32>
!wide = tensor<8x16x128xf32>
!by_position = tensor<8x16x4x8xf32>
!by_head = tensor<8x4x16x8xf32>

ap.global input @ids : !ids
ap.global input @labels : !ids

ap.global parameter @tokens.weight : tensor<61x32xf32>
ap.global parameter @positions.weight : tensor<16x32xf32>
ap.global parameter @attention.norm.weight : !vector
ap.global parameter @attention.norm.bias : !vector
ap.global parameter @attention.qkv.weight : tensor<96x32xf32>
ap.global parameter @attention.qkv.bias : tensor<96xf32>
ap.global parameter @attention.out.weight : tensor<32x32xf32>
ap.global parameter @attention.out.bias : !vector
ap.global parameter @mlp.norm.weight : !vector
ap.global parameter @mlp.norm.bias : !vector
ap.global parameter @mlp.up.weight : tensor<128x32xf32>
ap.global parameter @mlp.up.bias : tensor<128xf32>
ap.global parameter @mlp.down.weight : tensor<32x128xf32>
ap.global parameter @mlp.down.bias : !vector
ap.global parameter @norm.weight : !vector
ap.global parameter @norm.bias : !vector

ap.entry @train {
  // Embeddings of the tokens and of their positions.
  %ids = ap.read @ids : !ids
  %table = ap.read @tokens.weight : tensor<61x32xf32>
  %tokens = ap.embedding %table, %ids : (tensor<61x32xf32>, !ids) -> !stream loc("tokens")
  %position_table = ap.read @positions.weight : tensor<16x32xf32>
  %positions = ap.broadcast %position_table dims [1, 2] : tensor<16x32xf32> -> !stream
      loc("positions")
  %embedded = ap.add %tokens, %positions : !stream

  // One product gives the queries, keys and values.
  %attention_gain = ap.read @attention.norm.weight : !vector
  %attention_shift = ap.read @attention.norm.bias : !vector
  %attention_input = ap.layer_norm %embedded, %attention_gain, %attention_shift
      : (!stream, !vector, !vector) -> !stream loc("attention.norm")
  %qkv_weight = ap.read @attention.qkv.weight : tensor<96x32xf32>
  %qkv_bias = ap.read @attention.qkv.bias : tensor<96xf32>
  %qkv = ap.linear %attention_input, %qkv_weight, %qkv_bias
      : (!stream, tensor<96x32xf32>, tensor<96xf32>) -> tensor<8x16x96xf32> loc("attention.qkv")
  %q = ap.slice %qkv dim 2 start 0 : tensor<8x16x96xf32> -> !stream
  %k = ap.slice %qkv dim 2 start 32 : tensor<8x16x96xf32> -> !stream
  %v = ap.slice %qkv dim 2 start 64 : tensor<8x16x96xf32> -> !stream

  // Attention takes [batch, head, position, width].
  %q_heads = ap.reshape %q : !stream -> !by_position
  %k_heads = ap.reshape %k : !stream -> !by_position
  %v_heads = ap.reshape %v : !stream -> !by_position
  %query = ap.transpose %q_heads dims [0, 2, 1, 3] : !by_position -> !by_head
  %key = ap.transpose %k_heads dims [0, 2, 1, 3] : !by_position -> !by_head
  %value = ap.transpose %v_heads dims [0, 2, 1, 3] : !by_position -> !by_head
  %context = ap.sdpa %query, %key, %value {causal} : (!by_head, !by_head, !by_head) -> !by_head
  %context_heads = ap.transpose %context dims [0, 2, 1, 3] : !by_head -> !by_position
  %joined = ap.reshape %context_heads : !by_position -> !stream
  %out_weight = ap.read @attention.out.weight : tensor<32x32xf32>
  %out_bias = ap.read @attention.out.bias : !vector
  %attention = ap.linear %joined, %out_weight, %out_bias
      : (!stream, tensor<32x32xf32>, !vector) -> !stream loc("attention.out")
  %attended = ap.add %embedded, %attention : !stream

  // The MLP.
  %mlp_gain = ap.read @mlp.norm.weight : !vector
  %mlp_shift = ap.read @mlp.norm.bias : !vector
  %mlp_input = ap.layer_norm %attended, %mlp_gain, %mlp_shift
      : (!stream, !vector, !vector) -> !stream loc("mlp.norm")
  %up_weight = ap.read @mlp.up.weight : tensor<128x32xf32>
  %up_bias = ap.read @mlp.up.bias : tensor<128xf32>
  %up = ap.linear %mlp_input, %up_weight, %up_bias
      : (!stream, tensor<128x32xf32>, tensor<128xf32>) -> !wide loc("mlp.up")
  %active = ap.gelu %up {approximate} : !wide
  %down_weight = ap.read @mlp.down.weight : tensor<32x128xf32>
  %down_bias = ap.read @mlp.down.bias : !vector
  %mlp = ap.linear %active, %down_weight, %down_bias
      : (!wide, tensor<32x128xf32>, !vector) -> !stream loc("mlp.down")
  %mixed = ap.add %attended, %mlp : !stream

  // The head is tied to the token embedding: it uses the same table.
  %gain = ap.read @norm.weight : !vector
  %shift = ap.read @norm.bias : !vector
  %final = ap.layer_norm %mixed, %gain, %shift : (!stream, !vector, !vector) -> !stream loc("norm")
  %logits = ap.linear %final, %table
      : (!stream, tensor<61x32xf32>) -> tensor<8x16x61xf32> loc("head")
  %labels = ap.read @labels : !ids
  %loss = ap.cross_entropy mean %logits, %labels
      : (tensor<8x16x61xf32>, !ids) -> tensor<f32> loc("loss")
  ap.output "loss", %loss : tensor<f32>
}
