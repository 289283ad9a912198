#ifndef AUTOPAR_DIALECT_INDEXING_TD
#define AUTOPAR_DIALECT_INDEXING_TD

include "autopar/Dialect/Interfaces.td"

class Ap_LookupOp<string mnemonic, Type type, list<Trait> traits>
    : Ap_Op<mnemonic, [Pure, Ap_Localized] # traits> {
  let arguments = (ins type:$input, Variadic<Ap_Indices>:$indices, DenseI64ArrayAttr:$dims);
  let results = (outs type:$result);
  let assemblyFormat =
      "$input `` `[` $indices `]` `dims` $dims attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Ap_GatherOp : Ap_LookupOp<"gather", Ap_Tensor,
    [AllElementTypesMatch<["input", "result"]>, Ap_Differentiable, Ap_Fusible]> {
  let summary = "Looks elements up by index";
  let description = [{
    `dims` has one entry per dimension of the input. An entry d >= 0 says that the dimension runs
    along dimension d of the result, and has its size. An entry -1 says that the next of `indices`
    gives the position on it. Each of `indices` has the result's shape.

    `--ap-decompose` adds an `ap.check_index` for each index. The op itself gives 0 for an index
    out of range, which lets ranks hold parts of an indexed dimension.

    ```mlir
    // rows[i, j] = table[ids[i, j], j]
    %rows = ap.gather %table[%ids] dims [-1, 1]
        : (tensor<97x4xf32>, tensor<8x4xi64>) -> tensor<8x4xf32>
    ```
  }];
  let hasCanonicalizeMethod = 1;
}

def Ap_ScatterAddOp : Ap_LookupOp<"scatter_add", Ap_Numbers,
    [AllElementTypesMatch<["input", "result"]>, Ap_Differentiable, Ap_Combining]> {
  let summary = "Adds elements into zeros by index: the transpose of `ap.gather`";
  let description = [{
    `dims` has one entry per dimension of the result, with the meaning it has in `ap.gather`. Each
    of `indices` has the input's shape. Elements are added in a fixed order. `--ap-decompose`
    checks the indices; the op itself drops an element whose index is out of range.

    ```mlir
    // table[ids[i, j], j] += rows[i, j]
    %table = ap.scatter_add %rows[%ids] dims [-1, 1]
        : (tensor<8x4xf32>, tensor<8x4xi64>) -> tensor<97x4xf32>
    ```
  }];
  let hasCanonicalizeMethod = 1;
}

def Ap_ScatterMaxOp : Ap_LookupOp<"scatter_max", Ap_Indices, [Ap_Combining]> {
  let summary = "The greatest of 0 and the integers that indices send to each position";
  let description = [{
    `dims` and `indices` are as in `ap.scatter_add`. Given the writes' own numbers, it tells which
    of several writes to one element is the last.

    ```mlir
    // last[ids[i]] = max(last[ids[i]], turns[i])
    %last = ap.scatter_max %turns[%ids] dims [-1]
        : (tensor<8xi64>, tensor<8xi64>) -> tensor<97xi64>
    ```
  }];
}

def Ap_CheckIndexOp : Ap_Op<"check_index", [Ap_Localized]> {
  let summary = "Fails the call unless every index is in [0, limit)";
  let description = [{
    `--ap-checks` fills in `subject`, which tells the user where the index came from, and sees to
    it that a failed call changes no state. An `ap.assert` becomes a check of its failures below 1,
    whose `message` stands in the error in place of the index.

    ```mlir
    ap.check_index %ids below 97 : tensor<8xi64>
    ```
  }];
  let arguments = (ins Ap_Indices:$input, Ap_IntAttr:$limit, OptionalAttr<StrAttr>:$subject,
                       OptionalAttr<StrAttr>:$message);
  let useCustomPropertiesEncoding = 1;
  let assemblyFormat = "$input `below` $limit attr-dict `:` type($input)";
  let hasCanonicalizeMethod = 1;
}

#endif // AUTOPAR_DIALECT_INDEXING_TD
