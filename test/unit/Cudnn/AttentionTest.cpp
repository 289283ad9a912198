#include "RealCudnn.h"
#include "Runtime/Device/Cuda/Cudnn/AttentionGraph.h"
#include "llvm/Support/FormatVariadic.h"

namespace autopar::test {
namespace {

enum Feature : uint8_t {
  Causal = 1,
  Window = 2,
  Padding = 4,
  Documents = 8,
  Dropout = 16,
  FixedBias = 32,
  TrainedBias = 64
};

struct Sizes {
  int64_t batch, heads, keyHeads, queries, keys, keyWidth, valueWidth;
  std::string element = "bf16";
};

std::string printAttention(const Sizes &sizes, int features) {
  const auto &[b, h, g, q, k, d, w, element] = sizes;
  std::string mask = printType({b, 1, q, k}, "i1"), positions = printType({b, 1, q, k}, "i64");
  std::string terms = llvm::formatv("%m0 = ap.constant dense<true> : {0}\n", mask);
  int count = 0;
  auto addTerm = [&](Feature feature, const char *comparison) {
    if ((features & feature) == 0)
      return;
    terms += llvm::formatv("%t{0} = ap.compare {1} : {2}\n%m{0} = ap.and %m{3}, %t{0} : {4}\n",
                           count + 1, comparison, positions, count, mask);
    ++count;
  };
  addTerm(Causal, "le %key, %query");
  addTerm(Window, "lt %distance, %window");
  addTerm(Padding, "ne %key_ids, %window");
  addTerm(Documents, "eq %key_ids, %query_ids");
  bool hasBias = (features & (FixedBias | TrainedBias)) != 0;
  return llvm::formatv(false, R"(
    ap.global parameter @q : {0}
    ap.global parameter @k : {1}
    ap.global parameter @v : {2}
    ap.global {12} @bias : {4}
    ap.global input @query_ids : {5}
    ap.global input @key_ids : {6}
    ap.entry @train {{
      %q = ap.read @q : {0}
      %k = ap.read @k : {1}
      %v = ap.read @v : {2}
      %bias = ap.read @bias : {4}
      %0 = ap.read @query_ids : {5}
      %1 = ap.read @key_ids : {6}
      %query_ids = ap.broadcast %0 dims [0, 2] : {5} -> {7}
      %key_ids = ap.broadcast %1 dims [0, 3] : {6} -> {7}
      %query = ap.iota dim 2 : {7}
      %key = ap.iota dim 3 : {7}
      %distance = ap.sub %query, %key : {7}
      %window = ap.constant dense<9> : {7}
      {9}
      %y = ap.sdpa %q, %k, %v mask(%m{10}) {11} {{rate = {14}}
          : ({0}, {1}, {2}, {8}{13}) -> {3}
      %wide = ap.convert %y : {3} -> {15}
      %squares = ap.mul %wide, %wide : {15}
      %loss = ap.reduce sum %squares dims [0, 1, 2, 3] : {15} -> tensor<f32>
      ap.output "loss", %loss : tensor<f32>
    })",
                       printType({b, h, q, d}, element), printType({b, g, k, d}, element),
                       printType({b, g, k, w}, element), printType({b, h, q, w}, element),
                       printType({1, h, q, k}, element), printType({b, q}, "i64"),
                       printType({b, k}, "i64"), positions, mask, terms, count,
                       hasBias ? "bias(%bias)" : "",
                       (features & TrainedBias) != 0 ? "parameter" : "buffer",
                       hasBias ? ", " + printType({1, h, q, k}, element) : "",
                       (features & Dropout) != 0 ? "0.1" : "0.0", printType({b, h, q, w}, "f32"));
}

TEST_P(RealCudnn, HasAnEngineForEachFormOfAttention) {
  std::vector<Sizes> shapes = {
      {2, 32, 8, 4096, 4096, 64, 64},  {8, 12, 12, 512, 512, 64, 64, "f16"},
      {1, 4, 1, 2048, 2048, 128, 128}, {2, 8, 2, 2048, 8192, 128, 128},
      {3, 6, 6, 197, 197, 72, 40},     {2, 4, 4, 300, 37, 8, 8, "f16"},
      {2, 4, 2, 1, 50, 64, 64}};
  if (GetParam() == 90)
    shapes.insert(shapes.end(), {{2, 8, 4, 1024, 1024, 256, 256}, {1, 8, 8, 512, 512, 192, 128}});
  std::vector<int> forms = {0,
                            Causal,
                            Causal | Window,
                            Padding,
                            Causal | Window | Padding,
                            Causal | Documents,
                            Dropout,
                            Causal | Window | Padding | Dropout,
                            Causal | FixedBias,
                            Padding | Dropout | TrainedBias};
  std::vector<std::pair<Sizes, int>> cases = {
      {{1, 32, 8, 131072, 131072, 64, 64}, Causal},
      {{1, 32, 8, 32768, 32768, 64, 64}, Causal | Documents}};
  for (const Sizes &sizes : shapes)
    for (int form : forms)
      cases.emplace_back(sizes, form);

  for (const auto &[sizes, form] : cases) {
    std::string program = printAttention(sizes, form);
    SCOPED_TRACE(program);
    std::array<int, 2> counts{};
    for (const proto::LibraryCall &call : compileCalls(program)) {
      FusedAttentionCall op(call);
      cudnn::Graph graph(library.value());
      cudnn::addAttention(graph, op);
      Engine best = findEngines(graph, call).front();
      EXPECT_TRUE(best.fits) << call.ShortDebugString();
      EXPECT_TRUE(best.usesTensorCores) << call.ShortDebugString();
      ++counts[op.isGradient ? 1 : 0];
    }
    EXPECT_GT(counts[0], 0);
    EXPECT_GT(counts[1], 0);
  }
}

} // namespace
} // namespace autopar::test
