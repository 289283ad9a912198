#ifndef AUTOPAR_IMPORT_MODEL_H
#define AUTOPAR_IMPORT_MODEL_H

#include "autopar-c/Runtime.h"

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace autopar {

struct ImportOptions {
  /// The sizes of the inputs' symbolic dimensions. One without a name is "INPUT:AXIS".
  std::map<std::string, int64_t> dims;
  /// Patterns over an ONNX file's float initializers. If given, those that match are the
  /// parameters.
  std::optional<std::vector<std::string>> trainable;
  /// "cross_entropy" or "mse" attaches that loss, "none" keeps every output as it is, and ""
  /// takes a scalar output for the loss.
  std::string loss;
  /// The output that the loss is attached to, or that is the loss.
  std::string lossOutput;
  /// Whether a Paddle program has dropout and batch statistics. An ONNX file says so itself.
  bool isTraining = true;
};

struct ImportedModel {
  /// MLIR text, with locations.
  std::string program;
  /// What the program asks for, as the file has it. Dense, and alive as long as `storage`.
  std::vector<AutoparNamedTensor> weights;
  /// Not empty if the files have no values for the weights.
  std::string whyNoWeights;
  std::vector<std::string> warnings;
  /// The model's file and those of its external data.
  std::vector<std::string> sources;
  std::shared_ptr<const void> storage;
};

} // namespace autopar

#endif // AUTOPAR_IMPORT_MODEL_H
