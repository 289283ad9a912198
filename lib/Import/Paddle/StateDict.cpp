// The two files that are pickles: .pdiparams.info, and .pdparams with its NumPy arrays.

#include "Pickle.h"
#include "WeightFiles.h"
#include "llvm/ADT/StringSet.h"

namespace autopar::paddle {

using Object = Pickle::Object;
using Kind = Pickle::Kind;

static llvm::StringMap<const Object *> indexEntries(const Object &dict) {
  require(dict.kind == Kind::Dict || (dict.kind == Kind::Call && dict.text == "OrderedDict"),
          "the pickle holds something else than a dictionary; autopar runs no pickle");
  constexpr size_t longestKey = 4096;
  llvm::StringMap<const Object *> entries;
  for (auto [key, value] : dict.entries) {
    require(key->kind == Kind::Text && key->text.size() <= longestKey,
            "a key of the dictionary is not a name");
    entries[key->text] = value;
  }
  return entries;
}

void readInfo(StringRef bytes, Graph &graph) {
  constexpr size_t mostFields = 16;
  Pickle pickle(bytes);
  llvm::StringMap<const Object *> entries = indexEntries(pickle.getRoot());
  size_t known = 0;
  for (auto &[name, weight] : graph.weights) {
    // Only a parameter has an entry that says `trainable`.
    weight.kind = ap::GlobalKind::Frozen;
    const Object *entry = entries.lookup(name);
    if (!entry)
      continue;
    ++known;
    require(entry->kind == Kind::Dict && entry->entries.size() <= mostFields,
            "the entry of " + cite(name) + " is not plain data; autopar runs no pickle");
    const Object *trains = entry->find("trainable"), *stops = entry->find("stop_gradient");
    if (trains && trains->integer != 0 && (!stops || stops->integer == 0))
      weight.kind = ap::GlobalKind::Parameter;
    if (const Object *key = entry->find("structured_name"); key && key->text.size() <= 4096)
      weight.key = toUtf8(key->text);
  }
  require(known > 0 || graph.weights.empty(),
          "it describes another model: it names none of the program's weights");
}

/// Paddle stores bf16 as NumPy's uint16.
static std::string getArrayCode(Type element) {
  char letter = element.isInteger(1)                              ? 'b'
                : element.isBF16() || element.isUnsignedInteger() ? 'u'
                : element.isFloat()                               ? 'f'
                                                                  : 'i';
  return letter + std::to_string(getByteWidth(element));
}

/// The state of an array is (version, shape, dtype, is column-major, bytes).
static StoredArray readArray(const Object &array, StringRef name) {
  require(array.kind == Kind::Call && array.text == "_reconstruct" && array.state,
          cite(name) + " is not a NumPy array; autopar runs no pickle");
  const Object &sizes = array.state->at(1, Kind::List), &dtype = array.state->at(2, Kind::Call);
  require(array.state->items.size() == 5 && array.state->items[4]->kind == Kind::Bytes,
          "its arrays are not stored as bytes; save it with protocol=4, which is the default");
  constexpr size_t mostDims = 64, longestCode = 8;
  StoredArray stored{
      dtype.at(0, Kind::Text).text.take_front(longestCode).str(), {}, array.state->items[4]->text};
  require(sizes.items.size() <= mostDims, cite(name) + " has too many dimensions");
  for (size_t dim = 0; dim < sizes.items.size(); ++dim)
    stored.shape.push_back(sizes.at(dim, Kind::Integer).integer);
  require(dtype.state && dtype.state->at(1, Kind::Text).text != ">" &&
              (array.state->at(3, Kind::Integer).integer == 0 || stored.shape.size() < 2),
          cite(name) + " is not a little-endian array in row-major order");
  return stored;
}

static void requireFit(const StoredArray &array, StringRef name, const Weight &weight) {
  Type element = weight.type.getElementType();
  requireStoredType(name, weight, array.shape, element);
  require(array.code == getArrayCode(element), cite(name) + " holds NumPy's " + cite(array.code) +
                                                   ", but the program needs " + show(element));
  require(std::ssize(array.bytes) == countBytes(weight.type), cite(name) + " is not a whole array");
}

constexpr StringRef namesKey = "StructuredToParameterName@@";

void readStateDict(StringRef bytes, Graph &graph) {
  Pickle pickle(bytes);
  llvm::StringMap<const Object *> arrays = indexEntries(pickle.getRoot());
  // A static program's file has no such table, since its keys are the names.
  std::map<StringRef, StringRef> keys;
  if (const Object *names = arrays.lookup(namesKey))
    for (auto [key, name] : names->entries)
      keys.try_emplace(name->text.take_front(4096), key->text.take_front(4096));
  for (auto &[name, weight] : graph.weights) {
    StringRef key = keys.contains(name) ? keys[name] : StringRef(name);
    const Object *array = arrays.lookup(key);
    require(array, "it holds the weights of another model: it lacks " + cite(name));
    StoredArray stored = readArray(*array, name);
    requireFit(stored, name, weight);
    weight.bytes = stored.bytes;
    weight.key = key;
  }
}

StateDict getStateDict(const Graph &graph) {
  StateDict state;
  for (const auto &[name, weight] : graph.weights)
    state[weight.key.empty() ? name : weight.key] = {getArrayCode(weight.type.getElementType()),
                                                     Dims(weight.type.getShape()), weight.bytes};
  return state;
}

StateDict updateStateDict(StringRef bytes, const Graph &graph) {
  Pickle pickle(bytes);
  llvm::StringMap<const Object *> arrays = indexEntries(pickle.getRoot()), names;
  if (const Object *table = arrays.lookup(namesKey))
    names = indexEntries(*table);
  arrays.erase(namesKey);
  StateDict state;
  llvm::StringSet<> updated;
  for (const auto &[key, array] : arrays) {
    StoredArray &stored = state[key.str()] = readArray(*array, key);
    const Object *name = names.lookup(key);
    auto found = graph.weights.find((name ? name->text.take_front(4096) : key).str());
    if (found == graph.weights.end())
      continue;
    requireFit(stored, found->first, found->second);
    stored.bytes = found->second.bytes;
    updated.insert(found->first);
  }
  // A layer's plain tensors, such as rotary tables, are in the program and not in its state.
  for (const auto &[name, weight] : graph.weights)
    require(weight.kind != ap::GlobalKind::Parameter || updated.contains(name),
            "it holds the weights of another model: it lacks " + cite(name));
  return state;
}

void writeStateDict(const StateDict &state, const Append &append) {
  auto text = [](StringRef own) { return "X" + encodeNumber<uint32_t>(own.size()) + own.str(); };
  auto integer = [](int64_t number) { return "\x8a\x08" + encodeNumber(number); };
  append("\x80\x04}(");
  for (const auto &[key, array] : state) {
    // This is how NumPy pickles an array: an empty one, and then its state.
    std::string head = text(key) + "cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n" +
                       integer(0) +
                       "\x85"
                       "C\x01"
                       "b\x87R(" +
                       integer(1) + "(";
    for (int64_t size : array.shape)
      head += integer(size);
    head += "tcnumpy\ndtype\n" + text(array.code) + "\x89\x88\x87R(" + integer(3) + text("<") +
            "NNN" + integer(-1) + integer(-1) + integer(0) + "tb\x89\x8e" +
            encodeNumber<uint64_t>(array.bytes.size());
    append(head);
    append(array.bytes);
    append("tb");
  }
  append("u.");
}

} // namespace autopar::paddle
