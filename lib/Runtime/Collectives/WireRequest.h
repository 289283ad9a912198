#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIREREQUEST_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIREREQUEST_H

#include "Cursor.h"
#include "Reduce.h"
#include "WireTransport.h"

namespace autopar {

/// One rank's side of a collective on a wire, as flows of messages to and from its peers. Apart
/// from `start` and `wait`, only the transport calls it, under its lock.
class WireRequest final : public Request {
public:
  /// A flow's first message. Pieces are received only once it shows that both ranks run the same
  /// collective, and so agree on their sizes.
  struct Header {
    int64_t bytes, pieceBytes;
    std::array<char, 240> description;

    bool operator==(const Header &) const = default;
  };

  WireRequest(WireTransport &transport, const ResolvedCollective &collective);
  ~WireRequest() override;

  void start(const std::byte *from, std::byte *to) override;
  void wait() override;

  const std::string &getDescription() const { return description; }
  /// It may not be called while the request is started.
  void setDescription(std::string_view text) { description = text; }

  /// Reserves the flows' places in their links.
  void enqueue();
  /// Does a bounded amount of work, and returns whether there was any.
  bool advance();
  bool isComplete() const { return hasCompleted; }
  /// The peers that it waits for.
  std::vector<int> findMissing() const;
  /// Whether it cannot go on before `other` does.
  bool isBehind(const WireRequest &other) const;

private:
  /// A header and then pieces. With no link, it stands for the rank's own source.
  struct Flow {
    Link *link = nullptr;
    int64_t elements = 0;
    /// The header's number in the link, and that of the message after the last piece.
    int64_t first = 0, end = 0;
    /// The next message to post, and of an incoming flow, the next to read.
    int64_t posted = 0, read = 0;
  };
  struct Send {
    Flow flow;
    Cursor cursor;
    /// It reads the part of the target that the first sink writes, and not the source.
    bool isResult = false;
  };
  /// A part of the target, and the flows that fill it: one to copy, or the partial sums to reduce.
  struct Sink {
    std::vector<Flow> inflows;
    Cursor cursor;
    std::optional<Cursor> ownPart;
    Reducer reducer = nullptr;
    int64_t written = 0;
  };

  void addTransfers(const ResolvedCollective &collective);
  void addAllReduce(const ResolvedCollective &collective);
  Flow makeFlow(int peer, LinkKind kind, bool isOutgoing, int64_t elements);
  Header makeHeader(const Flow &flow) const;
  int64_t countElements(const Flow &flow, int64_t message) const;
  std::vector<const Flow *> getUnfinishedFlows() const;

  bool advance(Send &send);
  bool advance(Sink &sink);
  bool receive(Flow &flow);
  void writePiece(Sink &sink);

  WireTransport &transport;
  std::string description;
  int64_t width, pieceElements;
  std::vector<Send> sends;
  std::vector<Sink> sinks;
  /// The address of each partial sum of the run that is being reduced.
  std::vector<const std::byte *> addresses;

  const std::byte *source = nullptr;
  std::byte *target = nullptr;
  bool isStarted = false, hasCompleted = false;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIREREQUEST_H
