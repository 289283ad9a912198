#include "Matmuls.h"

namespace autopar::importer {

constexpr StringRef alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

namespace {
/// A tensor with a letter for each dimension.
struct Labelled {
  int64_t find(char letter) const { return static_cast<int64_t>(letters.find(letter)); }
  int64_t getSize(char letter) const { return x.shape()[find(letter)]; }

  void sumOver(int64_t dim) {
    x = x.shape()[dim] == 1 ? x.reshape(replaceDim(x.shape(), dim, {})) : x.sum(dim);
    letters.erase(dim, 1);
  }
  void keepOnly(StringRef wanted) {
    for (int64_t dim = x.rank() - 1; dim >= 0; --dim)
      if (!wanted.contains(letters[dim]))
        sumOver(dim);
  }
  /// A repeated letter selects a diagonal.
  void takeDiagonals() {
    for (int64_t dim = x.rank() - 1; dim >= 0; --dim) {
      int64_t first = find(letters[dim]);
      if (first == dim)
        continue;
      require(x.shape()[first] == x.shape()[dim], "a repeated letter stands for two sizes");
      auto count = [&](int64_t along) { return Tensor::iota(x.getBuilder(), x.shape(), along); };
      x = where(count(first).is(Predicate::Eq, count(dim)), x);
      sumOver(dim);
    }
  }

  Tensor x;
  std::string letters;
};
} // namespace

/// The result has those of the `wanted` letters that an operand has. The letters of `broadcastable`
/// may have size 1 in one operand, which is then not broadcast but loses them.
static Labelled multiply(Labelled a, Labelled b, StringRef wanted, StringRef broadcastable) {
  requireElement(b.x, a.x.element());
  std::string mismatch =
      "the shapes " + show(a.x.shape()) + " and " + show(b.x.shape()) + " cannot be multiplied";
  for (char letter : std::string(a.letters)) {
    if (b.find(letter) < 0 || a.getSize(letter) == b.getSize(letter))
      continue;
    Labelled &unit = a.getSize(letter) == 1 ? a : b;
    require(unit.getSize(letter) == 1 && broadcastable.contains(letter), mismatch);
    unit.sumOver(unit.find(letter));
  }
  a.keepOnly(wanted.str() + b.letters);
  b.keepOnly(wanted.str() + a.letters);
  std::string letters;
  for (char letter : wanted)
    if ((a.find(letter) >= 0 || b.find(letter) >= 0) && !llvm::is_contained(letters, letter))
      letters += letter;
  Tensor result = dot(a.x, a.letters, b.x, b.letters, letters);
  checkShape(result.shape());
  return {result, letters};
}

Tensor matmul(const Tensor &a, const Tensor &b, bool transposesA, bool transposesB) {
  require(a.rank() > 0 && b.rank() > 0, "it cannot multiply scalars");
  StringRef batch = alphabet.take_front(std::max<int64_t>({a.rank(), b.rank(), 2}) - 2);
  auto name = [&](const Tensor &x, StringRef matrix) {
    return Labelled{x, x.rank() == 1 ? "K" : (batch.take_back(x.rank() - 2) + matrix).str()};
  };
  return multiply(name(a, transposesA ? "KM" : "MK"), name(b, transposesB ? "NK" : "KN"),
                  batch.str() + "MN", batch)
      .x;
}

Tensor einsum(std::string equation, ArrayRef<Tensor> inputs) {
  llvm::erase(equation, ' ');
  auto check = [&](bool holds) {
    if (!holds)
      refuse("the equation " + cite(equation) + " does not fit its inputs");
  };
  auto [left, right] = StringRef(equation).split("->");
  SmallVector<StringRef> texts;
  left.split(texts, ',');
  check(texts.size() == inputs.size() && texts.size() <= alphabet.size());

  // The dimensions of "..." get letters that the equation does not use.
  std::string spare = alphabet.str();
  std::erase_if(spare, [&](char letter) { return llvm::is_contained(equation, letter); });
  auto spell = [&](StringRef text, size_t elided) {
    auto [before, after] = text.split("...");
    check(elided <= spare.size() && llvm::all_of((before + after).str(), llvm::isAlpha));
    return (before + StringRef(spare).take_back(text.contains("...") ? elided : 0) + after).str();
  };
  SmallVector<Labelled> operands;
  size_t mostElided = 0;
  for (auto [x, text] : llvm::zip_equal(inputs, texts)) {
    size_t elided = x.rank() - spell(text, 0).size();
    Labelled &operand = operands.emplace_back(Labelled{x, spell(text, elided)});
    check(std::ssize(operand.letters) == x.rank());
    operand.takeDiagonals();
    mostElided = std::max(mostElided, elided);
  }
  std::string result = right.str();
  if (left.size() == equation.size()) {
    llvm::copy_if(alphabet, std::back_inserter(result),
                  [&](char letter) { return llvm::count(equation, letter) == 1; });
    llvm::sort(result);
    result.insert(0, "...");
  }
  result = spell(result, mostElided);

  Labelled total = operands.front();
  for (size_t next = 1; next < operands.size(); ++next) {
    std::string wanted = result;
    for (const Labelled &later : llvm::drop_begin(operands, next + 1))
      wanted += later.letters;
    total = multiply(total, operands[next], wanted, alphabet);
  }
  total.keepOnly(result);
  check(std::ranges::is_permutation(total.letters, result));
  return total.x.transpose(
      llvm::map_to_vector(result, [&](char letter) { return total.find(letter); }));
}

} // namespace autopar::importer
