// Bytecode stores an op's attributes by position, and users store serial programs as bytecode. So
// an op that has gained an attribute since a release reads and writes its own here, the new one
// last.

#include "autopar/Dialect/Ops.h"
#include "mlir/Bytecode/BytecodeImplementation.h"

namespace autopar::ap {

namespace {
/// Bytecode with no version is older than version 1.
constexpr uint64_t bytecodeVersion = 1;

struct BytecodeVersion : BytecodeDialectInterface {
  explicit BytecodeVersion(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const override {
    writer.writeVarInt(bytecodeVersion);
  }

  std::unique_ptr<DialectVersion> readVersion(DialectBytecodeReader &reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version <= bytecodeVersion)
      return std::make_unique<DialectVersion>();
    reader.emitError("the program is from a newer autopar; upgrade autopar");
    return nullptr;
  }
};
} // namespace

void ApDialect::addBytecodeVersion() { addInterfaces<BytecodeVersion>(); }

template <typename Attr>
static LogicalResult readSinceVersion1(DialectBytecodeReader &reader, Attr &attribute) {
  return failed(reader.getDialectVersion<ApDialect>()) ? success()
                                                       : reader.readOptionalAttribute(attribute);
}

LogicalResult GlobalOp::readProperties(DialectBytecodeReader &reader, OperationState &state) {
  auto &own = state.getOrAddProperties<Properties>();
  return failure(
      failed(reader.readOptionalAttribute(own.default_value)) ||
      failed(reader.readAttribute(own.kind)) || failed(reader.readOptionalAttribute(own.names)) ||
      failed(reader.readAttribute(own.sym_name)) ||
      failed(reader.readOptionalAttribute(own.trained)) || failed(reader.readAttribute(own.type)) ||
      failed(readSinceVersion1(reader, own.has_gradient)));
}

void GlobalOp::writeProperties(DialectBytecodeWriter &writer) {
  const Properties &own = getProperties();
  writer.writeOptionalAttribute(own.default_value);
  writer.writeAttribute(own.kind);
  writer.writeOptionalAttribute(own.names);
  writer.writeAttribute(own.sym_name);
  writer.writeOptionalAttribute(own.trained);
  writer.writeAttribute(own.type);
  writer.writeOptionalAttribute(own.has_gradient);
}

LogicalResult CheckIndexOp::readProperties(DialectBytecodeReader &reader, OperationState &state) {
  auto &own = state.getOrAddProperties<Properties>();
  return failure(failed(reader.readAttribute(own.limit)) ||
                 failed(reader.readOptionalAttribute(own.subject)) ||
                 failed(readSinceVersion1(reader, own.message)));
}

void CheckIndexOp::writeProperties(DialectBytecodeWriter &writer) {
  writer.writeAttribute(getLimitAttr());
  writer.writeOptionalAttribute(getSubjectAttr());
  writer.writeOptionalAttribute(getMessageAttr());
}

} // namespace autopar::ap
