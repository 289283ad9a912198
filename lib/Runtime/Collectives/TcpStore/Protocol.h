#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_PROTOCOL_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_PROTOCOL_H

#include <cstdint>
#include <memory>
#include <netdb.h>
#include <string>
#include <sys/socket.h>

// The protocol is that of PyTorch 2.2 and later: a byte for the query, then its arguments. Numbers
// are in the host's byte order, and a string is its size in 64 bits and then its bytes.

namespace autopar::tcpstore {

enum class Query : uint8_t {
  Validate = 0,
  Set = 1,
  Get = 3,
  Check = 5,
  DeleteKey = 8,
  /// PyTorch's server lacks this one.
  SetOnClose = 128
};
inline constexpr uint32_t magicNumber = 0x3C85F7CE;
inline constexpr uint8_t keysAreReady = 0, keysAreMissing = 1;
inline constexpr uint64_t mostValueBytes = 1 << 26;

template <typename Number>
std::string encode(Number number) {
  return {reinterpret_cast<const char *>(&number), sizeof(number)};
}

inline std::string encodeString(std::string_view bytes) {
  return encode(uint64_t{bytes.size()}).append(bytes);
}

template <typename Value>
void setOption(int socket, int level, int name, const Value &value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

/// The host's addresses. If it has none, sets `failure` and returns null.
inline auto resolve(const std::string &host, int port, std::string &failure) {
  addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found = nullptr;
  if (int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found))
    failure = gai_strerror(status);
  return std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>(found, freeaddrinfo);
}

} // namespace autopar::tcpstore

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_PROTOCOL_H
