// A start reserves a place for each of the request's flows in its link. Ranks start the collectives
// that they share in one order, so both ends of a link agree on what each message is. The oldest
// incomplete collective is at the head of all its links, so it finishes once all have started it.
// A send holds up only later sends to the same peer.
//
// In an all-reduce each member sums one range, and sends every piece of it on as soon as it is
// done. That is safe in place: a piece of a result comes only after this rank has sent its
// partial sum.

#include "WireRequest.h"

#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace autopar {

WireRequest::WireRequest(WireTransport &transport, const ResolvedCollective &collective)
    : transport(transport), description(collective.description),
      width(getByteWidth(collective.dtype)), pieceElements(transport.getPieceBytes() / width),
      addresses(std::max(collective.group.size(), collective.receives.size())) {
  if (collective.kind == StepKind::AllReduce)
    addAllReduce(collective);
  else
    addTransfers(collective);
}

WireRequest::~WireRequest() {
  if (isStarted)
    transport.abort("rank " + std::to_string(transport.getRank()) + " gave up " + description);
}

WireRequest::Flow WireRequest::makeFlow(int peer, LinkKind kind, bool isOutgoing,
                                        int64_t elements) {
  return {peer == transport.getRank() ? nullptr : &transport.getLink(peer, kind, isOutgoing),
          elements};
}

void WireRequest::addTransfers(const ResolvedCollective &collective) {
  for (const auto &[peer, part, peerShard] : collective.sends)
    if (peer != collective.rank)
      sends.push_back({makeFlow(peer, LinkKind::Data, true, part->getNumElements()),
                       Cursor(*part, collective.source)});
  bool reduces = collective.kind == StepKind::ReduceScatter;
  for (const auto &[peer, part, peerShard] : collective.receives) {
    if (!reduces || sinks.empty())
      sinks.push_back({{}, Cursor(*part, collective.target)});
    Sink &sink = sinks.back();
    sink.inflows.push_back(makeFlow(peer, LinkKind::Data, false, part->getNumElements()));
    if (peer == collective.rank)
      sink.ownPart.emplace(*part, collective.source);
    if (reduces)
      sink.reducer = getReducer(collective.dtype, collective.reduction);
  }
}

void WireRequest::addAllReduce(const ResolvedCollective &collective) {
  const std::vector<int> &group = collective.group;
  if (group.empty())
    return;
  auto getRange = [&](int member) -> Interval {
    int64_t position = std::ranges::find(group, member) - group.begin();
    auto [each, rest] = std::div(collective.target.getNumElements(), std::ssize(group));
    int64_t begin = position * each + std::min(position, rest);
    return {begin, begin + each + (position < rest ? 1 : 0)};
  };
  if (Interval own = getRange(collective.rank); own.size() > 0) {
    sinks.push_back(
        {{}, Cursor(own), Cursor(own), getReducer(collective.dtype, collective.reduction)});
    for (int member : group) {
      sinks.front().inflows.push_back(makeFlow(member, LinkKind::Data, false, own.size()));
      if (member != collective.rank)
        sends.push_back({makeFlow(member, LinkKind::Results, true, own.size()), Cursor(own), true});
    }
  }
  for (int member : group) {
    if (Interval range = getRange(member); member != collective.rank && range.size() > 0) {
      sends.push_back({makeFlow(member, LinkKind::Data, true, range.size()), Cursor(range)});
      sinks.push_back({{makeFlow(member, LinkKind::Results, false, range.size())}, Cursor(range)});
    }
  }
}

void WireRequest::start(const std::byte *from, std::byte *to) {
  if (isStarted)
    throw Error(description + " was started again before its wait");
  source = from;
  target = to;
  transport.start(*this);
  isStarted = true;
}

void WireRequest::wait() {
  if (!std::exchange(isStarted, false))
    throw Error(description + " was awaited without a start");
  transport.wait(*this);
}

void WireRequest::enqueue() {
  auto reserve = [&](Flow &flow) {
    int64_t count = 1 + (flow.elements + pieceElements - 1) / pieceElements;
    flow.first = flow.posted = flow.read = flow.link ? flow.link->reserve(count) : 0;
    flow.end = flow.first + count;
  };
  for (Send &send : sends) {
    reserve(send.flow);
    send.cursor.rewind();
  }
  for (Sink &sink : sinks) {
    std::ranges::for_each(sink.inflows, reserve);
    sink.cursor.rewind();
    if (sink.ownPart)
      sink.ownPart->rewind();
    sink.written = 0;
  }
  hasCompleted = false;
}

WireRequest::Header WireRequest::makeHeader(const Flow &flow) const {
  Header header = {flow.elements * width, transport.getPieceBytes(), {}};
  description.copy(header.description.data(), header.description.size() - 1);
  return header;
}

int64_t WireRequest::countElements(const Flow &flow, int64_t message) const {
  return std::min(pieceElements, flow.elements - (message - flow.first - 1) * pieceElements);
}

bool WireRequest::advance() {
  bool hasMoved = false;
  hasCompleted = true;
  for (Sink &sink : sinks) {
    hasMoved |= advance(sink);
    hasCompleted &= sink.written == sink.inflows.front().elements;
  }
  for (Send &send : sends) {
    hasMoved |= advance(send);
    hasCompleted &= send.flow.link->isComplete(send.flow.end - 1);
  }
  return hasMoved || hasCompleted;
}

bool WireRequest::advance(Send &send) {
  Flow &flow = send.flow;
  Link &link = *flow.link;
  bool hasMoved = flow.posted > flow.first && link.poll();
  for (; flow.posted < flow.end && link.canPost(flow.posted); ++flow.posted, hasMoved = true) {
    std::byte *buffer = link.getBuffer(flow.posted);
    if (flow.posted == flow.first) {
      Header header = makeHeader(flow);
      std::memcpy(buffer, &header, sizeof(header));
      link.post(sizeof(header));
      continue;
    }
    if (send.isResult && sinks.front().written <= (flow.posted - flow.first - 1) * pieceElements)
      break;
    int64_t count = countElements(flow, flow.posted);
    for (int64_t done = 0, length = 0; done < count; done += length) {
      Interval run = send.cursor.getRun();
      length = std::min(run.size(), count - done);
      std::memcpy(buffer + done * width, (send.isResult ? target : source) + run.begin * width,
                  length * width);
      send.cursor.skip(length);
    }
    link.post(count * width);
  }
  return hasMoved;
}

bool WireRequest::receive(Flow &flow) {
  Link &link = *flow.link;
  bool hasMoved = false;
  if (flow.posted == flow.first && link.canPost(flow.first)) {
    link.post(sizeof(Header));
    ++flow.posted;
  }
  if (flow.read < flow.posted)
    hasMoved = link.poll();
  if (flow.read == flow.first && link.canRead(flow.first)) {
    Header theirs{};
    std::memcpy(&theirs, link.getBuffer(flow.first), sizeof(theirs));
    theirs.description.back() = '\0';
    if (theirs != makeHeader(flow)) {
      std::string peer = "rank " + std::to_string(link.getPeer());
      if (theirs.pieceBytes != transport.getPieceBytes())
        throw Error(peer + " has another size of pieces");
      throw Error("it runs " + description + " where " + peer + " runs " +
                  theirs.description.data() + "; every process must make the same calls");
    }
    link.release();
    ++flow.read;
    hasMoved = true;
  }
  for (; flow.read > flow.first && flow.posted < flow.end && link.canPost(flow.posted);
       ++flow.posted)
    link.post(countElements(flow, flow.posted) * width);
  return hasMoved;
}

bool WireRequest::advance(Sink &sink) {
  bool hasMoved = false;
  for (int round = 0; round < Link::depth && sink.written < sink.inflows.front().elements;
       ++round) {
    bool hasAllInflows = true;
    for (Flow &inflow : sink.inflows) {
      if (inflow.link == nullptr)
        continue;
      hasMoved |= receive(inflow);
      hasAllInflows &= inflow.read > inflow.first && inflow.link->canRead(inflow.read);
    }
    if (!hasAllInflows)
      break;
    writePiece(sink);
    hasMoved = true;
  }
  return hasMoved;
}

void WireRequest::writePiece(Sink &sink) {
  int64_t count = std::min(pieceElements, sink.inflows.front().elements - sink.written);
  for (int64_t done = 0, length = 0; done < count; done += length) {
    Interval run = sink.cursor.getRun();
    Interval own = sink.ownPart ? sink.ownPart->getRun() : run;
    length = std::min({run.size(), own.size(), count - done});
    for (size_t i = 0; i < sink.inflows.size(); ++i) {
      const Flow &inflow = sink.inflows[i];
      addresses[i] = inflow.link ? inflow.link->getBuffer(inflow.read) + done * width
                                 : source + own.begin * width;
    }
    if (sink.reducer)
      sink.reducer({addresses.data(), sink.inflows.size()}, 0, {&target, 1}, run.begin, length);
    else
      std::memcpy(target + run.begin * width, addresses.front(), length * width);
    sink.cursor.skip(length);
    if (sink.ownPart)
      sink.ownPart->skip(length);
  }
  sink.written += count;
  for (Flow &inflow : sink.inflows) {
    ++inflow.read;
    if (inflow.link)
      inflow.link->release();
  }
}

/// Returns the unfinished flows of the first kind that has any: missing headers, then pieces, then
/// sends. A later kind may be late only because its peer waits for the same rank as this one.
std::vector<const WireRequest::Flow *> WireRequest::getUnfinishedFlows() const {
  std::vector<const Flow *> flows;
  auto addReceives = [&](auto isLate) {
    for (const Sink &sink : sinks) {
      for (const Flow &inflow : sink.inflows)
        if (inflow.link && inflow.read < inflow.end && isLate(inflow))
          flows.push_back(&inflow);
      // An all-reduce's results are late because of the same partial sums.
      if (sink.reducer && !flows.empty())
        return;
    }
  };
  addReceives([](const Flow &inflow) { return inflow.read == inflow.first; });
  if (flows.empty())
    addReceives([](const Flow &inflow) { return !inflow.link->canRead(inflow.read); });
  if (flows.empty())
    for (const Send &send : sends)
      if (!send.flow.link->isComplete(send.flow.end - 1))
        flows.push_back(&send.flow);
  return flows;
}

std::vector<int> WireRequest::findMissing() const {
  std::vector<int> peers;
  for (const Flow *flow : getUnfinishedFlows())
    peers.push_back(flow->link->getPeer());
  return peers;
}

bool WireRequest::isBehind(const WireRequest &other) const {
  auto isAhead = [&](const Flow &theirs) {
    return std::ranges::any_of(getUnfinishedFlows(), [&](const Flow *own) {
      return own->link == theirs.link && theirs.first < own->first;
    });
  };
  for (const Sink &sink : other.sinks)
    for (const Flow &inflow : sink.inflows)
      if (inflow.read < inflow.end && isAhead(inflow))
        return true;
  return std::ranges::any_of(other.sends, [&](const Send &send) {
    return !send.flow.link->isComplete(send.flow.end - 1) && isAhead(send.flow);
  });
}

} // namespace autopar
