#include "Server.h"

#include "Protocol.h"
#include "autopar/Support/Descriptor.h"
#include "autopar/Support/Error.h"

#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <optional>
#include <poll.h>
#include <thread>
#include <vector>

namespace autopar::tcpstore {
namespace {

using namespace std::chrono_literals;

/// How long an exiting process goes on serving, so that the others can read why it has left.
constexpr auto lingeringTime = 3s;

/// Takes a query's parts from the bytes that have come so far.
struct QueryReader {
  template <typename Number>
  Number readNumber() {
    Number number{};
    std::string_view bytes = read(sizeof(number));
    bytes.copy(reinterpret_cast<char *>(&number), bytes.size());
    return number;
  }

  std::string readString() { return std::string(read(readNumber<uint64_t>())); }

  std::string_view read(uint64_t size) {
    isValid &= size <= mostValueBytes;
    isComplete &= size <= rest.size();
    if (!isComplete)
      return {};
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  }

  std::string_view rest;
  bool isComplete = true, isValid = true;
};

class Server {
public:
  explicit Server(Descriptor listener) : listener(std::move(listener)) {}

  [[noreturn]] void run() {
    while (true) {
      std::vector<pollfd> sockets = {{listener.get(), POLLIN}};
      for (const auto &[number, client] : clients)
        sockets.push_back({number, static_cast<short>(client.output.empty() ? POLLIN : POLLOUT)});
      ::poll(sockets.data(), sockets.size(), -1);
      for (const pollfd &socket : sockets)
        if (socket.revents != 0 && socket.fd == listener.get())
          admit();
        else if (socket.revents != 0 && !attend(clients.at(socket.fd)))
          dismiss(socket.fd);
      hasClients = !clients.empty();
    }
  }

  void linger() const {
    // A forked child has no serving thread.
    for (auto end = std::chrono::steady_clock::now() + lingeringTime;
         getpid() == owner && hasClients && std::chrono::steady_clock::now() < end;)
      std::this_thread::sleep_for(5ms);
  }

private:
  struct Client {
    Descriptor socket;
    std::string input, output;
    std::optional<std::string> keyOnClose;
    bool isValidated = false;
  };

  void admit() {
    int number = accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    // With no descriptor to spare, the listener stays ready.
    if (number < 0)
      return std::this_thread::sleep_for(10ms);
    setOption(number, IPPROTO_TCP, TCP_NODELAY, 1);
    clients[number].socket = Descriptor(number);
  }

  void dismiss(int number) {
    if (const std::optional<std::string> &key = clients.at(number).keyOnClose)
      values[*key] = "";
    clients.erase(number);
  }

  /// Returns false if the client has gone, or speaks another protocol.
  bool attend(Client &client) {
    std::array<char, 1 << 14> bytes;
    bool isSending = !client.output.empty();
    ssize_t count = isSending ? send(client.socket.get(), client.output.data(),
                                     client.output.size(), MSG_NOSIGNAL)
                              : recv(client.socket.get(), bytes.data(), bytes.size(), 0);
    if (count <= 0)
      return count < 0 && (errno == EAGAIN || errno == EINTR);
    if (isSending)
      client.output.erase(0, count);
    else
      client.input.append(bytes.data(), count);
    while (true) {
      QueryReader reader{client.input};
      answer(reader, client);
      if (!reader.isValid || !reader.isComplete)
        return reader.isValid;
      client.input.erase(0, client.input.size() - reader.rest.size());
    }
  }

  void answer(QueryReader &reader, Client &client) {
    auto query = reader.readNumber<Query>();
    if (query == Query::Validate) {
      bool isMagic = reader.readNumber<uint32_t>() == magicNumber;
      if (reader.isComplete)
        reader.isValid = client.isValidated = isMagic;
      return;
    }
    // Store checks one key at a time, and gets only a key that it has checked.
    bool hasOneKey = query != Query::Check || reader.readNumber<uint64_t>() == 1;
    std::string key = reader.readString(), value = query == Query::Set ? reader.readString() : "";
    reader.isValid &= client.isValidated;
    if (!reader.isComplete || !reader.isValid)
      return;
    if (query == Query::Set)
      values[key] = std::move(value);
    else if (query == Query::SetOnClose)
      client.keyOnClose = key;
    else if (query == Query::Check && hasOneKey)
      client.output += encode(values.contains(key) ? keysAreReady : keysAreMissing);
    else if (query == Query::Get && values.contains(key))
      client.output += encodeString(values[key]);
    else if (query == Query::DeleteKey)
      client.output += encode(static_cast<int64_t>(values.erase(key)));
    else
      reader.isValid = false;
  }

  Descriptor listener;
  std::map<int, Client> clients;
  std::map<std::string, std::string> values;
  std::atomic<bool> hasClients = false;
  pid_t owner = getpid();
};

Descriptor listenAt(const std::string &host, int port) {
  std::string failure;
  auto addresses = resolve(host, port, failure);
  for (const addrinfo *address = addresses.get(); address != nullptr; address = address->ai_next) {
    Descriptor own(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    // A job that starts again may have the same port.
    setOption(own.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (own.get() >= 0 && bind(own.get(), address->ai_addr, address->ai_addrlen) == 0 &&
        listen(own.get(), SOMAXCONN) == 0)
      return own;
    failure = std::strerror(errno);
  }
  throw Error("cannot serve the job's store at " + host + ":" + std::to_string(port) + ": " +
              failure);
}

} // namespace

void serve(const std::string &host, int port) {
  static std::mutex mutex;
  // It is never destroyed, since its thread never ends.
  static Server *server = nullptr;
  std::scoped_lock lock(mutex);
  if (server != nullptr)
    return;
  server = new Server(listenAt(host, port));
  std::thread([] { server->run(); }).detach();
  std::atexit([] { server->linger(); });
}

} // namespace autopar::tcpstore
