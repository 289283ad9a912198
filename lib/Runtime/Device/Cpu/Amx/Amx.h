#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_AMX_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_AMX_H

#include "autopar/Runtime/Device/Cpu/Matrix.h"

namespace autopar::amx {

/// As autopar::multiply, for a result with contiguous rows, with AMX. Returns false, having done
/// nothing, if this process has no AMX or the matmul is too small to gain.
bool multiply(Matrix<float> lhs, Matrix<float> rhs, Matrix<float> result, Write write, int digits);

} // namespace autopar::amx

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_AMX_H
