#ifndef AUTOPAR_LIB_IMPORT_PADDLE_WEIGHTFILES_H
#define AUTOPAR_LIB_IMPORT_PADDLE_WEIGHTFILES_H

// The files beside a program. All functions throw Error.

#include "Graph.h"
#include "autopar/Core/File.h"

namespace autopar::paddle {

/// Sets the weights' bytes from a .pdiparams file, which must hold exactly these tensors.
void readRecords(StringRef bytes, Graph &graph);
void writeRecords(const Graph &graph, const Append &append);

/// Sets the weights' keys, and which of them train, from a .pdiparams.info file.
void readInfo(StringRef bytes, Graph &graph);
/// Sets the weights' keys and bytes from a .pdparams file, which may hold more tensors.
void readStateDict(StringRef bytes, Graph &graph);

struct StoredArray {
  /// NumPy's name of the element type, such as "f4".
  std::string code;
  Dims shape;
  StringRef bytes;
};
using StateDict = std::map<std::string, StoredArray>;

/// The weights by their keys, or without one by their names.
StateDict getStateDict(const Graph &graph);
/// All of a .pdparams file, with the graph's weights under each key that they have there.
StateDict updateStateDict(StringRef bytes, const Graph &graph);
void writeStateDict(const StateDict &state, const Append &append);

inline int64_t countBytes(RankedTensorType type) {
  return type.getNumElements() * getByteWidth(type.getElementType());
}
/// The little-endian bytes of a number.
template <typename Integer>
std::string encodeNumber(Integer number) {
  return {reinterpret_cast<const char *>(&number), sizeof(number)};
}
/// Refuses a stored tensor that does not fit the weight.
void requireStoredType(StringRef name, const Weight &weight, ArrayRef<int64_t> shape, Type element);

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_WEIGHTFILES_H
