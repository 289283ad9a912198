#ifndef AUTOPAR_LIB_IMPORT_ONNX_FILE_H
#define AUTOPAR_LIB_IMPORT_ONNX_FILE_H

#include "Import/Files.h"
#include "NarrowTypes.h"
#include "autopar/onnx.pb.h"
#include "llvm/Support/MemoryBuffer.h"

#include <deque>
#include <map>

namespace autopar::onnx {

using namespace importer;

template <typename Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

/// The value of a key, or "".
StringRef findEntry(const Repeated<EntryProto> &entries, StringRef key);
bool isStandardDomain(StringRef domain);

/// The version of the standard ops that a model or a function imports.
int64_t getOpset(const Repeated<OpsetProto> &opsets, int64_t otherwise);
constexpr int64_t oldestOpset = 9, newestOpset = 29;

/// The type that ONNX gives this number, or that holds it if it is narrow.
Type getElementType(MLIRContext *context, int64_t code);
RankedTensorType getType(MLIRContext *context, const TensorProto &tensor);

/// A parsed model, and the files that hold its tensors.
class File {
public:
  explicit File(const std::string &path);

  ModelProto &getModel() const { return *model; }
  /// The total size of the files that have been read.
  const std::vector<std::string> &getPaths() const { return paths; }
  const int64_t &getSize() const { return size; }
  /// The elements of a tensor of that type, dense and alive as long as this object.
  StringRef getBytes(const TensorProto &tensor, RankedTensorType type);
  StringRef keep(std::string bytes) { return kept.emplace_back(std::move(bytes)); }

private:
  StringRef getExternalBytes(const TensorProto &tensor, uint64_t length);

  std::vector<std::string> paths;
  int64_t size = 0;
  google::protobuf::Arena arena;
  ModelProto *model;
  std::map<std::string, std::unique_ptr<llvm::MemoryBuffer>> externalFiles;
  std::deque<std::string> kept;
  DenseMap<const TensorProto *, StringRef> contents;
};

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_FILE_H
