// Changes a program's ops, shapes and numbers. Changes to bytes alone mostly break its syntax, and
// get no further than that. They serve for the files beside the program.

#include "autopar/paddle.pb.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

namespace autopar::paddle {
namespace {

using Json = nlohmann::json;

class ProgramMutator {
public:
  explicit ProgramMutator(unsigned seed) : random(seed) {}

  size_t draw(size_t count) { return random() % count; }

  /// Returns "" if the bytes are not a program.
  std::string mutate(std::string_view bytes) {
    if (!bytes.starts_with('{')) {
      ProgramProto program;
      if (!program.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
          program.blocks().empty())
        return "";
      for (size_t left = 1 + draw(3); left > 0; --left)
        mutate(pick(*program.mutable_blocks()));
      return program.SerializeAsString();
    }
    // Copying and printing recurse.
    if (bytes.find("[[[[[[[[") != std::string_view::npos)
      return "";
    Json program = Json::parse(bytes, nullptr, /*allow_exceptions=*/false);
    if (program.is_discarded())
      return "";
    for (size_t left = 1 + draw(3); left > 0; --left) {
      std::vector<std::pair<std::string, Json *>> places;
      collect("", program, places);
      if (!places.empty())
        std::apply([&](const std::string &key, Json *value) { mutate(key, *value); }, pick(places));
    }
    return program.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

private:
  template <typename List>
  auto pick(List &list) -> decltype(list[0]) {
    return list[static_cast<int>(draw(list.size()))];
  }

  int64_t changeInteger(int64_t old) {
    static constexpr std::array<int64_t, 14> edges = {
        0,         1,        -1, 2, 3, 4, -2, 17, 65536, INT32_MAX, INT32_MIN, int64_t{1} << 47,
        INT64_MAX, INT64_MIN};
    return draw(2) == 0 ? old % 1000 + static_cast<int64_t>(draw(5)) - 2 : pick(edges);
  }

  double changeReal() {
    static constexpr std::array reals = {0.0, -1.0, 0.5, 1.0, 3.0, 1e-30, 1e30, -1e300, 0x1p63};
    return draw(2) == 0 ? pick(reals) : static_cast<double>(changeInteger(1));
  }

  /// Returns a word that some input has had in the same role.
  std::string changeWord(const std::string &role, const std::string &old) {
    std::vector<std::string> &words = seenWords[role];
    if (words.size() < 512 && std::ranges::find(words, old) == words.end())
      words.push_back(old);
    return pick(words);
  }

  /// The types of results are left out, since only those of weights are read.
  static void collect(const std::string &role, Json &value,
                      std::vector<std::pair<std::string, Json *>> &places) {
    if (!value.is_object())
      places.emplace_back(role, &value);
    if (value.is_array())
      for (Json &item : value)
        collect(role, item, places);
    if (value.is_object())
      for (auto &[key, item] : value.get_ref<Json::object_t &>())
        if (key != "OA" && (key != "O" || item.is_object()) && (key != "#" || value.contains("I")))
          collect(key == "AT"  ? value.value("N", Json()).dump()
                  : key == "D" ? role
                               : key,
                  item, places);
  }

  void mutate(const std::string &role, Json &value) {
    if (value.is_boolean())
      value = !value.get<bool>();
    else if (value.is_number_integer())
      value = changeInteger(value.get<int64_t>());
    else if (value.is_number())
      value = changeReal();
    else if (value.is_string())
      value = changeWord(role, value);
    else if (value.is_array() && !value.empty() && draw(2) == 0)
      value.erase(draw(value.size()));
    else if (value.is_array())
      value.push_back(value.empty() ? Json(1) : Json(pick(value)));
  }

  template <typename Number>
  void mutate(google::protobuf::RepeatedField<Number> &numbers) {
    if (numbers.empty())
      return;
    if (size_t choice = draw(8); choice == 0)
      numbers.RemoveLast();
    else if (choice == 1)
      numbers.Add(Number(pick(numbers)));
    else if constexpr (std::is_integral_v<Number>)
      pick(numbers) = static_cast<Number>(changeInteger(pick(numbers)));
    else
      pick(numbers) = static_cast<Number>(std::clamp(changeReal(), -1e38, 1e38));
  }

  void mutate(AttributeProto &attribute) {
    std::apply([&](auto *...lists) { (mutate(*lists), ...); },
               std::tuple(attribute.mutable_i32(), attribute.mutable_i32s(),
                          attribute.mutable_i64(), attribute.mutable_i64s(),
                          attribute.mutable_f32(), attribute.mutable_f32s(),
                          attribute.mutable_flag()));
    if (attribute.has_text())
      attribute.set_text(changeWord(attribute.name(), attribute.text()));
    if (attribute.has_block())
      attribute.set_block(static_cast<int>(draw(4)));
  }

  void mutate(BlockProto &block) {
    if (block.ops().empty() || block.variables().empty())
      return;
    OpProto &op = pick(*block.mutable_ops());
    VariableProto &variable = pick(*block.mutable_variables());
    TensorProto &tensor = *variable.mutable_type()->mutable_dense()->mutable_tensor();
    auto &slots = draw(3) == 0 ? *op.mutable_outputs() : *op.mutable_inputs();
    if (size_t choice = draw(10); choice == 0) {
      op.set_type(changeWord("type", op.type()));
    } else if (choice == 1) {
      tensor.set_element(static_cast<int>(draw(7)));
    } else if (choice <= 3) {
      mutate(*tensor.mutable_dims());
    } else if (choice <= 5 && !slots.empty()) {
      OpProto::Slot &slot = pick(slots);
      if (draw(4) != 0)
        slot.clear_variables();
      slot.add_variables(variable.name());
    } else if (!op.attributes().empty()) {
      mutate(pick(*op.mutable_attributes()));
    }
  }

  static inline std::map<std::string, std::vector<std::string>> seenWords;
  std::minstd_rand random;
};

} // namespace
} // namespace autopar::paddle

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize,
                                          unsigned seed) {
  autopar::paddle::ProgramMutator mutator(seed);
  std::string_view input(reinterpret_cast<const char *>(data), size);
  size_t end = std::min(input.find("\n@@"), size);
  if (end < size && mutator.draw(4) != 0)
    return end + LLVMFuzzerMutate(data + end, size - end, maxSize - end);
  std::string bytes = mutator.draw(8) == 0 ? "" : mutator.mutate(input.substr(0, end));
  if (bytes.empty() || bytes.append(input.substr(end)).size() > maxSize)
    return LLVMFuzzerMutate(data, size, maxSize);
  std::ranges::copy(bytes, data);
  return bytes.size();
}
