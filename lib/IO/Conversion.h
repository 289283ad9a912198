#ifndef AUTOPAR_LIB_IO_CONVERSION_H
#define AUTOPAR_LIB_IO_CONVERSION_H

#include "autopar/IO/HostTensor.h"

namespace autopar {

/// Elements that follow each other along a tensor's last dimension.
struct Run {
  const std::byte *data;
  int64_t strideBytes, count;
};

/// Writes a run densely in another type, into which its values must fit.
using Converter = void (*)(Run, std::byte *);

/// Null if `conversion` does not take the one type to the other.
Converter findConverter(DLDataType source, DLDataType target,
                        Conversion conversion = Conversion::Numbers);

/// Whether a conversion that exists has to be checked with `findMisfit`.
bool mayMisfit(DLDataType source, DLDataType target, Conversion conversion);
/// Prints the first integer that `target` cannot hold exactly, or finite float that would be
/// infinite in it. Returns "" if there is none.
std::string findMisfit(Run run, DLDataType source, DLDataType target);

} // namespace autopar

#endif // AUTOPAR_LIB_IO_CONVERSION_H
