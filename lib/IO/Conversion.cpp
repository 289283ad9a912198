#include "Conversion.h"

#include "autopar/Support/Half.h"

#include <cmath>
#include <cstring>
#include <sstream>
#include <utility>

namespace autopar {
namespace {

bool isBoolean(DLDataType type) { return isSameType(type, {boolTypeCode, 8, 1}); }
bool isFloat(DLDataType type) { return type.code == kDLFloat || type.code == kDLBfloat; }

/// Calls `visit` with a zero of the C++ type, if there is one. A boolean is a byte.
template <typename Visitor>
void visitType(DLDataType type, const Visitor &visit) {
  if (isBoolean(type))
    type.code = kDLUInt;
  auto match = [&]<typename T>(uint8_t code, T zero) {
    if (isSameType(type, {code, 8 * sizeof(T), 1}))
      visit(zero);
  };
  auto matchAll = [&](uint8_t code, auto... zeros) { (match(code, zeros), ...); };
  matchAll(kDLInt, int8_t(), int16_t(), int32_t(), int64_t());
  matchAll(kDLUInt, uint8_t(), uint16_t(), uint32_t(), uint64_t());
  matchAll(kDLFloat, Float16(), 0.0F, 0.0);
  matchAll(kDLBfloat, BFloat16());
}

template <typename T>
T read(Run run, int64_t index) {
  T value;
  std::memcpy(&value, run.data + index * run.strideBytes, sizeof(T));
  return value;
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_arithmetic_v<From> && std::is_arithmetic_v<To>)
    return static_cast<To>(value);
  else
    return static_cast<To>(static_cast<float>(value));
}

template <typename From, typename To>
void convertRun(Run run, std::byte *target) {
  for (int64_t i = 0; i < run.count; ++i) {
    To value = convert<To>(read<From>(run, i));
    std::memcpy(target + i * sizeof(To), &value, sizeof(To));
  }
}

/// A long double holds every 64-bit integer.
template <typename To, typename From>
bool fits(From value) {
  if constexpr (std::is_integral_v<From> && std::is_integral_v<To>)
    return std::in_range<To>(value);
  else if constexpr (std::is_integral_v<From>)
    return convert<long double>(convert<To>(value)) == static_cast<long double>(value);
  else if constexpr (std::is_integral_v<To>)
    return false;
  else
    return std::isinf(convert<double>(convert<To>(value))) == std::isinf(convert<double>(value));
}

template <typename T>
std::string print(T value) {
  if constexpr (std::is_integral_v<T>)
    return std::to_string(value);
  else
    return (std::ostringstream() << convert<double>(value)).str();
}

template <typename From>
std::string findFirst(Run run, bool (*isFit)(From)) {
  for (int64_t i = 0; i < run.count; ++i)
    if (From value = read<From>(run, i); !isFit(value))
      return print(value);
  return "";
}

bool isAllowed(DLDataType source, DLDataType target, Conversion conversion) {
  if (isFloat(source))
    return isFloat(target) && conversion >= Conversion::IntegersAndFloats;
  if (isFloat(target) || isBoolean(source) || isBoolean(target))
    return conversion == Conversion::Numbers;
  return conversion >= Conversion::Integers;
}

} // namespace

Converter findConverter(DLDataType source, DLDataType target, Conversion conversion) {
  Converter converter = nullptr;
  if (isAllowed(source, target, conversion))
    visitType(source, [&]<typename From>(From) {
      visitType(target, [&]<typename To>(To) {
        // The values are known to fit, so an integer target's sign does not matter.
        if constexpr (!std::is_integral_v<To>)
          converter = convertRun<From, To>;
        else if constexpr (std::is_integral_v<From>)
          converter = convertRun<From, std::make_unsigned_t<To>>;
      });
    });
  return converter;
}

bool mayMisfit(DLDataType source, DLDataType target, Conversion conversion) {
  return !isFloat(source) || conversion == Conversion::Numbers ||
         isSameType(target, {kDLFloat, 16, 1});
}

std::string findMisfit(Run run, DLDataType source, DLDataType target) {
  std::string misfit;
  visitType(source, [&]<typename From>(From) {
    bool (*isFit)(From) = nullptr;
    visitType(target, [&]<typename To>(To) { isFit = fits<To, From>; });
    if constexpr (std::is_integral_v<From>)
      if (isBoolean(target))
        isFit = [](From value) { return value == 0 || value == 1; };
    misfit = findFirst(run, isFit);
  });
  return misfit;
}

} // namespace autopar
