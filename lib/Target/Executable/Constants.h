#ifndef AUTOPAR_LIB_TARGET_EXECUTABLE_CONSTANTS_H
#define AUTOPAR_LIB_TARGET_EXECUTABLE_CONSTANTS_H

#include "autopar/Core/Executable.h"
#include "autopar/Dialect/Exec.h"

namespace autopar {

/// Stores a program's constants and rank tables in its message, each distinct one once.
class Constants {
public:
  explicit Constants(proto::Program &message) : message(message) {}

  proto::Buffer add(DenseElementsAttr value);
  proto::Buffer addRankTable(DenseI64ArrayAttr values);

private:
  proto::Program &message;
  DenseMap<Attribute, proto::Buffer> tables;
};

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EXECUTABLE_CONSTANTS_H
