#ifndef AUTOPAR_LIB_IMPORT_ONNX_NARROWTYPES_H
#define AUTOPAR_LIB_IMPORT_ONNX_NARROWTYPES_H

#include "Import/Support.h"

namespace autopar::onnx {

/// A float of fewer than 16 bits, or an integer of fewer than 8. The dialect has neither, so a
/// tensor of such a type is held in bf16, i8 or ui8, which have all of its values.
struct NarrowType {
  /// Returns null unless ONNX gives this number to such a type.
  static const NarrowType *find(int64_t code);

  Type getHolder(MLIRContext *context) const;
  double getLeast() const;
  double getLargest() const;
  /// Turns `count` elements, which start every `stride` bits, into the holder's.
  std::string unpack(StringRef packed, int64_t count, int stride) const;
  /// `Cast`: integers wrap, and floats round to nearest. `rounding` applies to the type that has
  /// only powers of two. The gradient is that of `x`.
  Tensor convert(const Tensor &x, bool saturates, StringRef rounding) const;

  int64_t code;
  int bits;
  bool isSigned;
  /// Null for an integer.
  const llvm::fltSemantics *semantics = nullptr;
};

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_NARROWTYPES_H
