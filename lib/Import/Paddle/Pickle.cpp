#include "Pickle.h"

namespace autopar::paddle {

using importer::refuse;
using importer::require;

constexpr const char *damagedPickle = "it is not a pickle that Paddle wrote, or it is damaged";

const Pickle::Object *Pickle::Object::find(StringRef key) const {
  for (auto [own, value] : entries)
    if (own->kind == Kind::Text && own->text == key)
      return value;
  return nullptr;
}

const Pickle::Object &Pickle::Object::at(size_t position, Kind wanted) const {
  require(position < items.size() && items[position]->kind == wanted, damagedPickle);
  return *items[position];
}

Pickle::Pickle(StringRef bytes) : rest(bytes) {
  constexpr int mostOpcodes = 1 << 22;
  require(rest.starts_with("\x80"), damagedPickle);
  for (int count = 0; !rest.starts_with("."); ++count) {
    require(count < mostOpcodes, "the pickle has more than the limit of 2^22 opcodes");
    run(take(1).front());
  }
  require(stack.size() == 1, damagedPickle);
}

StringRef Pickle::take(uint64_t count) {
  require(count <= rest.size(), "the pickle is cut short");
  return std::exchange(rest, rest.drop_front(count)).take_front(count);
}

uint64_t Pickle::takeNumber(size_t width) {
  uint64_t number = 0;
  std::memcpy(&number, take(width).data(), width);
  return number;
}

StringRef Pickle::takeLine() {
  StringRef line = take(rest.find('\n'));
  take(1);
  return line;
}

Pickle::Object &Pickle::push(Kind kind, StringRef text) {
  return *stack.emplace_back(&objects.emplace_back(Object{.kind = kind, .text = text}));
}

Pickle::Object &Pickle::top() {
  require(!stack.empty(), damagedPickle);
  return *stack.back();
}

Pickle::Object *Pickle::pop() {
  Object *object = &top();
  stack.pop_back();
  return object;
}

std::vector<const Pickle::Object *> Pickle::popAll(size_t count) {
  require(count <= stack.size(), damagedPickle);
  std::vector<const Object *> items(stack.end() - static_cast<ptrdiff_t>(count), stack.end());
  stack.resize(stack.size() - count);
  return items;
}

std::vector<const Pickle::Object *> Pickle::popToMark() {
  require(!marks.empty() && marks.back() <= stack.size(), damagedPickle);
  size_t count = stack.size() - marks.back();
  marks.pop_back();
  return popAll(count);
}

void Pickle::addEntries(const std::vector<const Object *> &pairs) {
  for (size_t key = 0; key + 1 < pairs.size(); key += 2)
    top().entries.emplace_back(pairs[key], pairs[key + 1]);
}

void Pickle::recall(uint64_t key) {
  require(memo.contains(key), damagedPickle);
  stack.push_back(memo[key]);
}

/// These are the opcodes of protocols 2 to 5 that containers, numbers and arrays need.
void Pickle::run(char opcode) {
  auto pushTuple = [&](std::vector<const Object *> items) {
    push(Kind::List).items = std::move(items);
  };
  auto append = [&](const std::vector<const Object *> &items) {
    llvm::append_range(top().items, items);
  };
  // clang-format off
  switch (opcode) {
  case '\x80': take(1); break; // PROTO
  case '\x95': take(8); break; // FRAME
  case '(': marks.push_back(stack.size()); break;
  case 'N': push(Kind::None); break;
  case '\x88': push(Kind::Integer).integer = 1; break;
  case '\x89': push(Kind::Integer); break;
  case 'K': push(Kind::Integer).integer = static_cast<int64_t>(takeNumber(1)); break;
  case 'M': push(Kind::Integer).integer = static_cast<int64_t>(takeNumber(2)); break;
  case 'J': push(Kind::Integer).integer = static_cast<int32_t>(takeNumber(4)); break;
  case 'G': push(Kind::Real, take(8)); break;
  case '\x8c': push(Kind::Text, take(takeNumber(1))); break;
  case 'X': push(Kind::Text, take(takeNumber(4))); break;
  case '\x8d': push(Kind::Text, take(takeNumber(8))); break;
  case 'C': push(Kind::Bytes, take(takeNumber(1))); break;
  case 'B': push(Kind::Bytes, take(takeNumber(4))); break;
  case '\x8e': case '\x96': push(Kind::Bytes, take(takeNumber(8))); break;
  case '}': push(Kind::Dict); break;
  case ']': case ')': push(Kind::List); break;
  case 't': pushTuple(popToMark()); break;
  case '\x85': case '\x86': case '\x87': pushTuple(popAll(opcode - '\x84')); break;
  case 'a': append(popAll(1)); break;
  case 'e': append(popToMark()); break;
  case 's': addEntries(popAll(2)); break;
  case 'u': addEntries(popToMark()); break;
  case 'q': memo[takeNumber(1)] = &top(); break;
  case 'r': memo[takeNumber(4)] = &top(); break;
  case '\x94': memo.insert_or_assign(memo.size(), &top()); break;
  case 'h': recall(takeNumber(1)); break;
  case 'j': recall(takeNumber(4)); break;
  case 'c': takeLine(); push(Kind::Global, takeLine()); break;
  case '\x93': push(Kind::Global, popAll(2).back()->text); break;
  // clang-format on
  case '\x8a': { // LONG1
    size_t width = takeNumber(1);
    require(width <= 8, damagedPickle);
    uint64_t bits = takeNumber(width);
    push(Kind::Integer).integer = width == 0 ? 0 : llvm::SignExtend64(bits, 8 * width);
    break;
  }
  case 'R': { // REDUCE
    std::vector<const Object *> call = popAll(2);
    constexpr size_t mostArguments = 8;
    require(call[1]->items.size() <= mostArguments, damagedPickle);
    push(Kind::Call, call[0]->text).items = call[1]->items;
    break;
  }
  case 'b': { // BUILD
    const Object *state = pop();
    top().state = state;
    break;
  }
  default:
    refuse("the pickle has the opcode 0x" + llvm::toHex(StringRef(&opcode, 1)) +
           ", which plain data does not need; autopar runs no pickle");
  }
}

} // namespace autopar::paddle
