#ifndef AUTOPAR_LIB_DIALECT_PRECOMPILED_H
#define AUTOPAR_LIB_DIALECT_PRECOMPILED_H

// What nearly every file of the compiler includes.

#include "autopar/Dialect/Exec.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

#endif // AUTOPAR_LIB_DIALECT_PRECOMPILED_H
