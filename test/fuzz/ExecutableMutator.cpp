// Changes one field of an executable at a time. Changes to bytes alone mostly break the lengths of
// the messages around them, and get no further than the parser.

#include "Executable/Upgrade.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <google/protobuf/stubs/logging.h>
#include <random>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

namespace autopar::fuzz {
namespace {

using google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;

class Mutator {
public:
  explicit Mutator(unsigned seed) : random(seed) {}

  int draw(int count) { return static_cast<int>(random() % count); }

  /// Walks down from `message` to a field, mostly one that is set, and changes it.
  void mutate(Message &message) {
    const auto &access = *message.GetReflection();
    std::vector<const Field *> set;
    access.ListFields(message, &set);
    // Most of an executable lies in its messages, not beside them.
    if (draw(4) != 0 && std::ranges::any_of(set, &Field::message_type))
      std::erase_if(set, [](const Field *field) { return field->message_type() == nullptr; });
    const Field *field =
        set.empty() || draw(16) == 0
            ? message.GetDescriptor()->field(draw(message.GetDescriptor()->field_count()))
            : set[draw(static_cast<int>(set.size()))];
    if (draw(32) == 0)
      access.ClearField(&message, field);
    else if (field->is_repeated())
      mutateList(message, field);
    else
      mutateSingle(message, field);
  }

private:
  int64_t change(int64_t value) {
    auto bits = static_cast<uint64_t>(value);
    uint64_t power = uint64_t{1} << draw(64);
    std::array<uint64_t, 8> choices = {static_cast<uint64_t>(draw(12)),
                                       bits + 1,
                                       bits - 1,
                                       bits * 2,
                                       -bits,
                                       power,
                                       power - 1,
                                       bits + power};
    return static_cast<int64_t>(choices[draw(choices.size())]);
  }

  /// Meshes and layouts are text, whose numbers need the same extremes.
  std::string change(std::string text) {
    constexpr const char *digits = "0123456789";
    size_t size = text.size();
    size_t begin = text.find_first_of(digits, draw(static_cast<int>(size) + 1));
    if (begin != text.npos && draw(2) == 0) {
      std::string number = std::to_string(change(draw(8)));
      size_t length = draw(4) == 0 ? 0 : text.find_first_not_of(digits, begin) - begin;
      return text.replace(begin, length, length == 0 ? number + " x " : number);
    }
    text.resize(size + 16);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(text.data()), size, text.size()));
    return text;
  }

  void mutateSingle(Message &message, const Field *field) {
    const auto &access = *message.GetReflection();
    switch (field->cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      return mutate(*access.MutableMessage(&message, field));
    case Field::CPPTYPE_INT32:
      return access.SetInt32(&message, field,
                             static_cast<int32_t>(change(access.GetInt32(message, field))));
    case Field::CPPTYPE_INT64:
      return access.SetInt64(&message, field, change(access.GetInt64(message, field)));
    case Field::CPPTYPE_ENUM:
      return access.SetEnumValue(&message, field, draw(field->enum_type()->value_count() + 1));
    case Field::CPPTYPE_BOOL:
      return access.SetBool(&message, field, !access.GetBool(message, field));
    case Field::CPPTYPE_STRING:
      return access.SetString(&message, field, change(access.GetString(message, field)));
    default:
      return access.ClearField(&message, field);
    }
  }

  void mutateList(Message &message, const Field *field) {
    const auto &access = *message.GetReflection();
    int size = access.FieldSize(message, field);
    int index = size == 0 ? 0 : draw(size);
    if (size > 0 && draw(16) == 0)
      return access.SwapElements(&message, field, index, draw(size));
    if (size > 0 && draw(8) == 0) {
      for (; size > index; --size)
        access.RemoveLast(&message, field);
      return;
    }
    bool adds = size == 0 || draw(16) == 0;
    switch (field->cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      if (!adds)
        return mutate(*access.MutableRepeatedMessage(&message, field, index));
      return access.AddMessage(&message, field)
          ->MergeFrom(size == 0 ? *access.GetMessageFactory()->GetPrototype(field->message_type())
                                : access.GetRepeatedMessage(message, field, index));
    case Field::CPPTYPE_INT32:
      if (adds)
        return access.AddInt32(&message, field, draw(8));
      return access.SetRepeatedInt32(&message, field, index, static_cast<int32_t>(change(index)));
    case Field::CPPTYPE_INT64:
      if (adds)
        return access.AddInt64(&message, field, change(1));
      return access.SetRepeatedInt64(&message, field, index,
                                     change(access.GetRepeatedInt64(message, field, index)));
    case Field::CPPTYPE_STRING:
      if (adds)
        return access.AddString(&message, field, change(""));
      return access.SetRepeatedString(&message, field, index,
                                      change(access.GetRepeatedString(message, field, index)));
    default:
      return access.ClearField(&message, field);
    }
  }

  std::minstd_rand random;
};

} // namespace
} // namespace autopar::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize,
                                          unsigned seed) {
  using namespace autopar;
  google::protobuf::LogSilencer silencer;
  fuzz::Mutator mutator(seed);
  proto::ExecutableFile file;
  proto::Executable executable;
  if (mutator.draw(8) == 0 || !file.ParseFromArray(data, static_cast<int>(size)) ||
      !executable.ParseFromString(file.payload()))
    return LLVMFuzzerMutate(data, size, maxSize);
  // Half of the files of format 1 stay so, for the upgrade's sake.
  if (file.format_version() == 1 && mutator.draw(2) == 0) {
    try {
      upgradeFormat1(executable);
      file.set_format_version(2);
    } catch (const Error &) {
      return LLVMFuzzerMutate(data, size, maxSize);
    }
  }
  // These are most of the bytes, and loading does not look into them.
  if (std::string &code = *executable.mutable_kernels()->mutable_shared_object(); code.size() > 4)
    code.resize(4);
  mutator.mutate(executable);
  // The harness repairs the checksum.
  file.set_payload(executable.SerializeAsString());
  std::string bytes = file.SerializeAsString();
  if (bytes.size() > maxSize)
    return LLVMFuzzerMutate(data, size, maxSize);
  std::ranges::copy(bytes, data);
  return bytes.size();
}
