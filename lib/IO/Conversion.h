#ifndef AUTOPAR_LIB_IO_CONVERSION_H
#define AUTOPAR_LIB_IO_CONVERSION_H

#include "autopar/IO/HostTensor.h"

namespace autopar {

/// Elements that follow each other along a tensor's last dimension.
struct Run {
  const std::byte *data;
  int64_t strideBytes, count;
};

/// Writes a run densely in another type. Its values fit that.
using Converter = void (*)(Run, std::byte *);

/// Null if `conversion` does not take the one type to the other.
Converter findConverter(DLDataType source, DLDataType target,
                        Conversion conversion = Conversion::Numbers);

/// Whether a conversion that exists has to be checked with `findMisfit`.
bool mayMisfit(DLDataType source, DLDataType target, Conversion conversion);
/// An integer that `target` cannot hold exactly, or a finite float that is infinite in it. "" if
/// there is none.
std::string findMisfit(Run run, DLDataType source, DLDataType target);

} // namespace autopar

#endif // AUTOPAR_LIB_IO_CONVERSION_H
