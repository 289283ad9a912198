// The protocol is that of PyTorch 2.2 and later: a byte for the query, then its arguments. Numbers
// are in the host's byte order, and a string is its size in 64 bits and then its bytes.

#include "Store.h"

#include "Runtime/Collectives/Timeout.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Interrupt.h"

#include <array>
#include <cstring>
#include <memory>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <thread>

namespace autopar::torchrun {
namespace {

enum class Query : uint8_t { Validate = 0, Set = 1, Get = 3, Check = 5, DeleteKey = 8 };
constexpr uint32_t magicNumber = 0x3C85F7CE;
constexpr uint8_t keysAreReady = 0;
constexpr uint64_t mostValueBytes = 1 << 26;
/// The time-outs of one attempt to connect and of an answer, which a live server gives at once.
constexpr timeval connectionTime = {5, 0}, answerTime = {120, 0};

template <typename Number>
std::string encode(Number number) {
  return {reinterpret_cast<const char *>(&number), sizeof(number)};
}

std::string encodeString(std::string_view bytes) {
  return encode(uint64_t{bytes.size()}).append(bytes);
}

template <typename Value>
void setOption(const Descriptor &socket, int level, int name, const Value &value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

/// If none of the host's addresses answers, sets `failure` and returns no descriptor.
Descriptor tryToConnect(const std::string &host, int port, std::string &failure) {
  addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found = nullptr;
  if (int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    failure = gai_strerror(status);
    return Descriptor();
  }
  std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (const addrinfo *address = found; address != nullptr; address = address->ai_next) {
    Descriptor own(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    setOption(own, SOL_SOCKET, SO_SNDTIMEO, connectionTime);
    if (own.get() >= 0 && connect(own.get(), address->ai_addr, address->ai_addrlen) == 0)
      return own;
    failure = std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno);
  }
  return Descriptor();
}

} // namespace

Store::Store(const std::string &host, int port, double timeoutSeconds)
    : place(host + ":" + std::to_string(port)) {
  std::string failure;
  for (Patience patience(timeoutSeconds);; std::this_thread::sleep_for(Patience::longestSleep)) {
    checkInterrupt();
    socket = tryToConnect(host, port, failure);
    if (socket.get() >= 0)
      break;
    if (patience.isSpent())
      fail(failure);
  }
  setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  setOption(socket, SOL_SOCKET, SO_SNDTIMEO, answerTime);
  setOption(socket, SOL_SOCKET, SO_RCVTIMEO, answerTime);
  send(encode(Query::Validate) + encode(magicNumber));
}

void Store::fail(const std::string &reason) const {
  throw Error("cannot reach torchrun's store at " + place + ": " + reason);
}

void Store::send(const std::string &bytes) {
  for (size_t done = 0; done < bytes.size();) {
    ssize_t count = ::send(socket.get(), &bytes[done], bytes.size() - done, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR)
      fail(std::strerror(errno == EAGAIN ? ETIMEDOUT : errno));
    done += std::max<ssize_t>(count, 0);
  }
}

void Store::receive(void *target, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = recv(socket.get(), static_cast<char *>(target) + done, size - done, 0);
    if (count == 0)
      fail("it has closed the connection");
    if (count < 0 && errno != EINTR)
      fail(std::strerror(errno == EAGAIN ? ETIMEDOUT : errno));
    done += std::max<ssize_t>(count, 0);
  }
}

void Store::set(const std::string &key, std::string_view value) {
  send(encode(Query::Set) + encodeString(key) + encodeString(value));
}

std::optional<std::string> Store::find(const std::string &key) {
  send(encode(Query::Check) + encode(uint64_t{1}) + encodeString(key));
  uint8_t answer = 0;
  receive(&answer, sizeof(answer));
  if (answer != keysAreReady)
    return std::nullopt;
  send(encode(Query::Get) + encodeString(key));
  uint64_t size = 0;
  receive(&size, sizeof(size));
  if (size > mostValueBytes)
    fail("it does not answer like PyTorch's TCPStore");
  std::string value(size, '\0');
  receive(value.data(), size);
  return value;
}

void Store::remove(const std::string &key) {
  send(encode(Query::DeleteKey) + encodeString(key));
  int64_t count = 0;
  receive(&count, sizeof(count));
}

std::string Store::getLocalAddress() const {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  auto *generic = reinterpret_cast<sockaddr *>(&address);
  std::array<char, NI_MAXHOST> text{};
  if (getsockname(socket.get(), generic, &size) != 0 ||
      getnameinfo(generic, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0)
    fail("the connection has no address");
  return text.data();
}

} // namespace autopar::torchrun
