#include "Store.h"

#include "Protocol.h"
#include "Runtime/Collectives/Timeout.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Interrupt.h"

#include <array>
#include <cstring>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <thread>

namespace autopar::tcpstore {
namespace {

/// The time-outs of one attempt to connect and of an answer, which a live server gives at once.
constexpr timeval connectionTime = {5, 0}, answerTime = {120, 0};

/// While nobody listens at a port of this node, the kernel may give that port to the client.
bool isConnectedToItself(int socket) {
  sockaddr_storage own{}, peer{};
  socklen_t ownSize = sizeof(own), peerSize = sizeof(peer);
  return getsockname(socket, reinterpret_cast<sockaddr *>(&own), &ownSize) == 0 &&
         getpeername(socket, reinterpret_cast<sockaddr *>(&peer), &peerSize) == 0 &&
         std::memcmp(&own, &peer, ownSize) == 0;
}

/// If none of the host's addresses answers, sets `failure` and returns no descriptor.
Descriptor tryToConnect(const std::string &host, int port, std::string &failure) {
  auto addresses = resolve(host, port, failure);
  for (const addrinfo *address = addresses.get(); address != nullptr; address = address->ai_next) {
    Descriptor own(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    setOption(own.get(), SOL_SOCKET, SO_SNDTIMEO, connectionTime);
    if (own.get() < 0 || connect(own.get(), address->ai_addr, address->ai_addrlen) != 0) {
      failure = std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno);
    } else if (isConnectedToItself(own.get())) {
      // A reset frees the port for the server at once.
      setOption(own.get(), SOL_SOCKET, SO_LINGER, linger{1, 0});
      failure = std::strerror(ECONNREFUSED);
    } else {
      return own;
    }
  }
  return Descriptor();
}

} // namespace

Store::Store(const std::string &server, const std::string &host, int port, double timeoutSeconds)
    : place(server + "'s store at " + host + ":" + std::to_string(port)) {
  std::string failure;
  for (Patience patience(timeoutSeconds);; std::this_thread::sleep_for(Patience::longestSleep)) {
    checkInterrupt();
    socket = tryToConnect(host, port, failure);
    if (socket.get() >= 0)
      break;
    if (patience.isSpent())
      fail(failure);
  }
  setOption(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  setOption(socket.get(), SOL_SOCKET, SO_SNDTIMEO, answerTime);
  setOption(socket.get(), SOL_SOCKET, SO_RCVTIMEO, answerTime);
  send(encode(Query::Validate) + encode(magicNumber));
}

void Store::fail(const std::string &reason) const {
  throw Error("cannot reach " + place + ": " + reason);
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

void Store::setOnClose(const std::string &key) {
  send(encode(Query::SetOnClose) + encodeString(key));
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

} // namespace autopar::tcpstore
