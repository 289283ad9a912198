#include "autopar/Core/Executable.h"

#include "Upgrade.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <climits>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

namespace autopar {

static constexpr const char *magic = "autopar executable";
static constexpr uint32_t formatVersion = 2;
/// Protocol Buffers stop at 2 GiB, and the file's other fields need a little of that.
static constexpr size_t maxPayloadBytes = INT_MAX - 64;

proto::Buffer makeBuffer(proto::Buffer::Space space, int64_t offset, int64_t bytes) {
  proto::Buffer buffer;
  buffer.set_space(space);
  buffer.set_offset(offset);
  buffer.set_bytes(bytes);
  return buffer;
}

bool overlap(const proto::Buffer &a, const proto::Buffer &b) {
  return a.space() == b.space() && std::max(a.offset(), b.offset()) <
                                       std::min(a.offset() + a.bytes(), b.offset() + b.bytes());
}

uint64_t getChecksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (unsigned char byte : bytes)
    hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

std::string serializeExecutable(const proto::Executable &executable) {
  if (size_t size = executable.ByteSizeLong(); size > maxPayloadBytes)
    throw Error("the executable would take " + std::to_string(size) +
                " bytes, and the format holds 2 GiB; make its large constants weights");
  proto::ExecutableFile file;
  file.set_magic(magic);
  file.set_format_version(formatVersion);
  {
    google::protobuf::io::StringOutputStream bytes(file.mutable_payload());
    google::protobuf::io::CodedOutputStream stream(&bytes);
    // The strategy has a map, whose order would otherwise change from run to run.
    stream.SetSerializationDeterministic(true);
    executable.SerializeToCodedStream(&stream);
  }
  file.set_checksum(getChecksum(file.payload()));
  return file.SerializeAsString();
}

proto::Executable parseExecutable(std::string_view bytes, std::string_view origin) {
  proto::ExecutableFile file;
  file.set_magic(magic);
  std::string header = file.SerializeAsString();
  if (bytes.empty())
    throw Error(quote(origin) + " is empty, not an autopar executable");
  if (bytes.size() > INT_MAX || !header.starts_with(bytes.substr(0, header.size())))
    throw Error(quote(origin) + " is not an autopar executable");

  bool parsed = file.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (file.format_version() > formatVersion)
    throw Error(quote(origin) + " has format version " + std::to_string(file.format_version()) +
                ", newer than this autopar's " + std::to_string(formatVersion) +
                "; upgrade autopar or compile the program again");
  if (!parsed || !file.has_checksum())
    throw Error(quote(origin) + " is a truncated or damaged executable");

  proto::Executable executable;
  if (file.format_version() == 0 || file.checksum() != getChecksum(file.payload()) ||
      !executable.ParseFromString(file.payload()))
    throw Error(quote(origin) + " is a damaged executable: its checksum or contents are wrong");
  if (file.format_version() == 1)
    withContext(quote(origin) + " is a malformed executable", [&] { upgradeFormat1(executable); });
  return executable;
}

namespace {
struct TypeFacts {
  proto::DType dtype;
  std::string_view name;
  int64_t bytes;
};
} // namespace

static const TypeFacts &getFacts(proto::DType dtype) {
  static constexpr TypeFacts types[] = {
      {proto::F32, "f32", 4},   {proto::F64, "f64", 8}, {proto::F16, "f16", 2},
      {proto::BF16, "bf16", 2}, {proto::I8, "i8", 1},   {proto::I16, "i16", 2},
      {proto::I32, "i32", 4},   {proto::I64, "i64", 8}, {proto::U8, "u8", 1},
      {proto::U16, "u16", 2},   {proto::U32, "u32", 4}, {proto::U64, "u64", 8},
      {proto::BOOL, "bool", 1}};
  for (const TypeFacts &facts : types)
    if (facts.dtype == dtype)
      return facts;
  throw Error("unknown element type " + std::to_string(dtype));
}

int64_t getByteWidth(proto::DType dtype) { return getFacts(dtype).bytes; }

std::string_view getName(proto::DType dtype) { return getFacts(dtype).name; }

} // namespace autopar
