#include "Gemm.h"

#include "CublasLt.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Calls.h"

#include <algorithm>

namespace autopar::cuda {
namespace {

/// A view's matrices.
struct Operand {
  Operand(const proto::View &view, int64_t rows, int64_t columns)
      : view(&view), rows(rows), columns(columns), rowStride(view.strides(view.strides_size() - 2)),
        columnStride(view.strides(view.strides_size() - 1)) {}

  void transpose() {
    std::swap(rows, columns);
    std::swap(rowStride, columnStride);
  }
  bool isByColumns() const {
    return (rowStride == 1 || rows == 1) && (columnStride >= rows || columns == 1);
  }
  Gemm::Matrix describe() const {
    Operand stored = *this;
    if (!isByColumns())
      stored.transpose();
    // The stride of a dimension of size 1 is arbitrary, but the library checks it.
    return {.rows = stored.rows,
            .columns = stored.columns,
            .leading = stored.columns == 1 ? stored.rows : stored.columnStride,
            .isTransposed = !isByColumns()};
  }

  const proto::View *view;
  int64_t rows, columns, rowStride, columnStride;
};

/// For a, b and d.
using Operands = std::array<Operand, 3>;

/// The library stores matrices by columns, so it computes a row-major result as its transpose,
/// which is the matmul of the operands' transposes in the other order.
Operands orient(const proto::Matmul &matmul) {
  Operand lhs(matmul.lhs(), matmul.m(), matmul.k()), rhs(matmul.rhs(), matmul.k(), matmul.n());
  Operand result(matmul.result(), matmul.m(), matmul.n());
  Operands flipped = {rhs, lhs, result};
  std::ranges::for_each(flipped, &Operand::transpose);
  return flipped[2].isByColumns() ? flipped : Operands{lhs, rhs, result};
}

/// `adjust` completes each call's description.
std::vector<std::function<void()>> prepareCalls(Gemms &gemms, const proto::Matmul &matmul,
                                                const Bindings &bindings,
                                                FunctionRef<void(Gemm &, GemmAddresses &)> adjust) {
  Operands operands = orient(matmul);
  const std::byte *bias = matmul.has_bias() ? bindings.getAddress(matmul.bias()) : nullptr;
  const proto::Buffer &workspace = matmul.workspace();
  Gemm gemm = {.operandType = matmul.dtype(),
               .resultType = matmul.widens() ? proto::F32 : matmul.dtype(),
               .allowsTf32 = matmul.tf32(),
               .accumulates = matmul.accumulates(),
               .a = operands[0].describe(),
               .b = operands[1].describe(),
               .d = operands[2].describe(),
               .biasAlignment = bias == nullptr ? 0 : getAlignment(bias),
               .workspaceBytes = static_cast<uint64_t>(workspace.bytes())};
  std::vector<MatmulBatch> looped = mergeBatch(matmul);
  MatmulBatch strided = looped.back();
  looped.pop_back();
  int64_t rounds = 1;
  for (const MatmulBatch &dim : looped)
    rounds *= dim.size;

  std::vector<std::function<void()>> calls;
  for (int64_t round = 0; round < rounds; ++round) {
    for (int64_t first = 0; first < strided.size; first += largestBatch) {
      gemm.batch = static_cast<int32_t>(std::min(largestBatch, strided.size - first));
      auto place = [&](int which, Gemm::Matrix &matrix, proto::DType dtype) {
        // The batch's strides are in the order of the instruction.
        int own = which < 2 && operands[0].view != &matmul.lhs() ? 1 - which : which;
        int64_t offset = first * strided.strides[own], rest = round;
        for (const MatmulBatch &dim : looped) {
          offset += rest % dim.size * dim.strides[own];
          rest /= dim.size;
        }
        int64_t width = getByteWidth(dtype);
        std::byte *address = bindings.getAddress(operands[which].view->buffer()) + offset * width;
        matrix.batchStride = strided.strides[own];
        matrix.alignment = getAlignment(address, matrix.batchStride * width);
        return address;
      };
      GemmAddresses addresses = {place(0, gemm.a, gemm.operandType),
                                 place(1, gemm.b, gemm.operandType),
                                 place(2, gemm.d, gemm.resultType), bias,
                                 workspace.bytes() == 0 ? nullptr : bindings.getAddress(workspace)};
      adjust(gemm, addresses);
      calls.push_back(gemms.prepare(gemm, addresses));
    }
  }
  return calls;
}

std::byte *findEpilogueTensor(const proto::Matmul &matmul, const Bindings &bindings) {
  const proto::Buffer &tensor = matmul.epilogue().tensor();
  return tensor.bytes() == 0 ? nullptr : bindings.getAddress(tensor);
}

} // namespace

std::function<void()> prepareFusedMatmul(Gemms &gemms, const proto::Matmul &matmul,
                                         const Bindings &bindings) {
  proto::Epilogue::Kind kind = matmul.epilogue().kind();
  std::byte *tensor = findEpilogueTensor(matmul, bindings);
  auto addEpilogue = [&](Gemm &gemm, GemmAddresses &at) {
    if (kind == proto::Epilogue::LHS_SUMS || kind == proto::Epilogue::RHS_SUMS) {
      bool isA = (orient(matmul)[0].view == &matmul.lhs()) == (kind == proto::Epilogue::LHS_SUMS);
      gemm.epilogue = isA ? CUBLASLT_EPILOGUE_BGRADA : CUBLASLT_EPILOGUE_BGRADB;
      gemm.biasAlignment = getAlignment(at.bias = tensor);
      return;
    }
    gemm.epilogue = kind == proto::Epilogue::GELU_GRADIENT ? CUBLASLT_EPILOGUE_DGELU
                    : tensor != nullptr                    ? CUBLASLT_EPILOGUE_GELU_AUX
                                                           : CUBLASLT_EPILOGUE_GELU;
    gemm.epilogue |= at.bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : 0;
    gemm.auxiliaryAlignment = getAlignment(at.auxiliary = tensor);
  };
  return prepareCalls(gemms, matmul, bindings, addEpilogue).front();
}

std::vector<std::function<void()>> prepareMatmul(Gemms &gemms, const proto::Matmul &matmul,
                                                 const Bindings &bindings) {
  return prepareCalls(gemms, matmul, bindings, [&](Gemm &gemm, GemmAddresses &at) {
    if (std::byte *input = findEpilogueTensor(matmul, bindings);
        input != nullptr && matmul.epilogue().kind() == proto::Epilogue::GELU)
      gemm.d.alignment = getAlignment(at.d = input);
  });
}

} // namespace autopar::cuda
