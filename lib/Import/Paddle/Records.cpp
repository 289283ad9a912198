// A .pdiparams file has no names: it is one record for each weight, in the order of their names.

#include "WeightFiles.h"
#include "autopar/paddle.pb.h"

namespace autopar::paddle {

void requireStoredType(StringRef name, const Weight &weight, ArrayRef<int64_t> shape,
                       Type element) {
  if (shape != weight.type.getShape() || element != weight.type.getElementType())
    refuse("it holds the weights of another model: " + cite(name) + " is " +
           show(weight.type.getElementType()) + " " + show(weight.type.getShape()) +
           " in the program, but " + show(element) + " " + show(shape) + " here");
}

void readRecords(StringRef bytes, Graph &graph) {
  constexpr uint32_t longestDescription = 1024;
  for (auto &[name, weight] : graph.weights) {
    require(!bytes.empty(), "it holds the weights of another model: it ends before " + cite(name));
    auto take = [&](uint64_t count) {
      require(count <= bytes.size(), "it is cut short in " + cite(name));
      return std::exchange(bytes, bytes.drop_front(count)).take_front(count);
    };
    // These are two versions, and the number of levels of a ragged tensor.
    require(take(16).count('\0') == 16, "it is not a file of dense tensors that Paddle wrote");
    uint32_t length = 0;
    std::memcpy(&length, take(sizeof(length)).data(), sizeof(length));
    TensorProto tensor;
    require(length <= longestDescription &&
                tensor.ParseFromArray(take(length).data(), static_cast<int>(length)),
            "the record of " + cite(name) + " is damaged");
    requireStoredType(name, weight, Dims(tensor.dims().begin(), tensor.dims().end()),
                      getElementType(weight.type.getContext(), tensor.element()));
    weight.bytes = take(countBytes(weight.type));
  }
  require(bytes.empty(), "it holds the weights of another model: it goes on after the program's " +
                             Twine(graph.weights.size()) + " tensors");
}

void writeRecords(const Graph &graph, const Append &append) {
  for (const Weight &weight : llvm::make_second_range(graph.weights)) {
    TensorProto tensor;
    tensor.set_element(getElementCode(weight.type.getElementType()));
    tensor.mutable_dims()->Add(weight.type.getShape().begin(), weight.type.getShape().end());
    std::string description = tensor.SerializeAsString();
    append(std::string(16, '\0') + encodeNumber<uint32_t>(description.size()) + description);
    append(weight.bytes);
  }
}

} // namespace autopar::paddle
