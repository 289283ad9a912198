// `start` offers a rank's buffers to the peers that need them. `wait` takes the peers' offers,
// reads their memory directly, releases them, and returns once its own offer is released. So data
// moves once, as soon as its sender has started, and only ranks that share data wait for each
// other.
//
// Channels have no tags, so a wait first serves all older requests: it takes, reads and releases
// their peers' offers. It does not wait until their own offers are released, or a pipeline's sender
// would stall behind a receiver that is still computing. A served request is thus not complete:
// peers may yet read its source, and write the target of an all-reduce. Its own wait covers that.
//
// Ranks may wait for a collective at different places. Take the earliest collective that any rank
// is blocked in, for an offer or for a release. A peer that is blocked in a later one has started
// and served it, a peer that runs will reach a wait that does so, and a peer that is blocked in the
// same one has started it. So all its offers come, and then all its releases.

#include "autopar/Runtime/Collectives/Transport.h"

#include "Hub.h"
#include "Runtime/Collectives/Reduce.h"
#include "Runtime/Collectives/Timeout.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <cstring>

namespace autopar {

/// The elements of an all-reduce that a member takes on at a time.
static constexpr int64_t claimSize = 1 << 16;

namespace {
class ThreadRequest;

/// A rank's started and unserved requests, oldest first.
struct Backlog {
  ThreadRequest *oldest = nullptr;
  ThreadRequest *newest = nullptr;
};

class ThreadRequest final : public Request {
public:
  ThreadRequest(Hub &hub, Backlog &backlog, const ResolvedCollective &collective);

  void start(const std::byte *source, std::byte *target) override;
  void wait() override;

private:
  /// A rank whose source this one reads. The channel is null for this rank itself.
  struct Supplier {
    Channel *channel;
    Offer *offer = nullptr;
  };
  struct Reader {
    Channel *channel = nullptr;
    Posting posting;
  };
  enum class Phase : uint8_t { Idle, Started, Served };

  bool reduces() const { return kind == StepKind::AllReduce || kind == StepKind::ReduceScatter; }
  void addPeers(const ResolvedCollective &collective);
  void serve();
  void takeOffer(Supplier &supplier);
  std::vector<int> findLateReaders() const;
  [[noreturn]] void timeOut(std::vector<int> missing) const;
  void copy();
  void reduce();

  Hub &hub;
  Backlog &backlog;
  ThreadRequest *next = nullptr;
  Phase phase = Phase::Idle;

  StepKind kind;
  int64_t width;
  int64_t elements;
  Reducer reducer;
  Offer offer;
  std::vector<Reader> readers;
  std::vector<Supplier> suppliers;
  /// What to read from each supplier. The suppliers of a reduce-scatter share one entry, and those
  /// of an all-gather have theirs in their offers.
  std::vector<RunList> runs;
  std::vector<const std::byte *> sources;
  std::vector<std::byte *> targets;
};

class ThreadTransport final : public Transport {
public:
  ThreadTransport(std::shared_ptr<Hub> hub, int rank) : hub(std::move(hub)), rank(rank) {}

  int getRank() const override { return rank; }
  int getNumRanks() const override { return hub->getNumRanks(); }
  std::chrono::nanoseconds getBlockedTime() const override { return hub->getBlockedTime(rank); }
  void abort(const std::string &reason) override { hub->abort(reason); }

  std::unique_ptr<Request> prepare(ResolvedCollective collective) override {
    if (collective.rank != rank ||
        std::ranges::any_of(collective.group, [&](int peer) { return peer >= getNumRanks(); }))
      throw Error(collective.description + " was not resolved for rank " + std::to_string(rank) +
                  " of " + std::to_string(getNumRanks()));
    return std::make_unique<ThreadRequest>(*hub, backlog, collective);
  }

private:
  std::shared_ptr<Hub> hub;
  int rank;
  Backlog backlog;
};
} // namespace

ThreadRequest::ThreadRequest(Hub &hub, Backlog &backlog, const ResolvedCollective &collective)
    : hub(hub), backlog(backlog), kind(collective.kind), width(getByteWidth(collective.dtype)),
      elements(collective.target.getNumElements()),
      reducer(getReducer(collective.dtype, collective.reduction)) {
  offer.rank = collective.rank;
  offer.description = collective.description;
  addPeers(collective);
  if (kind == StepKind::AllGather)
    offer.gatherRuns.emplace(collective.source, collective.source, collective.target);
  if (reduces()) {
    sources.resize(suppliers.size());
    targets.resize(suppliers.size());
  }
}

void ThreadRequest::addPeers(const ResolvedCollective &collective) {
  std::vector<int> readerRanks, supplierRanks;
  if (kind == StepKind::AllReduce && elements > 0)
    readerRanks = supplierRanks = collective.group;
  for (const Transfer &send : collective.sends)
    readerRanks.push_back(send.peer);
  for (const Transfer &receive : collective.receives) {
    supplierRanks.push_back(receive.peer);
    if (kind == StepKind::ReduceScatter ? runs.empty() : kind != StepKind::AllGather)
      runs.emplace_back(*receive.part, *receive.peerShard, collective.target);
  }

  std::erase(readerRanks, offer.rank);
  readers = std::vector<Reader>(readerRanks.size());
  for (size_t i = 0; i < readers.size(); ++i) {
    readers[i].channel = &hub.getChannel(offer.rank, readerRanks[i]);
    readers[i].posting.offer = &offer;
  }
  suppliers.reserve(supplierRanks.size());
  for (int peer : supplierRanks)
    suppliers.push_back({peer == offer.rank ? nullptr : &hub.getChannel(peer, offer.rank)});
}

void ThreadRequest::start(const std::byte *source, std::byte *target) {
  hub.throwIfAborted();
  if (phase != Phase::Idle)
    throw Error(offer.description + " was started again before its wait");
  phase = Phase::Started;
  next = nullptr;
  (backlog.oldest ? backlog.newest->next : backlog.oldest) = this;
  backlog.newest = this;

  offer.source = source;
  offer.target = target;
  offer.users = std::ssize(readers);
  offer.claimed = 0;
  for (Reader &reader : readers)
    hub.post(*reader.channel, reader.posting);
}

void ThreadRequest::wait() {
  hub.throwIfAborted();
  if (phase == Phase::Idle)
    throw Error(offer.description + " was awaited without a start");
  while (phase == Phase::Started) {
    backlog.oldest->serve();
    backlog.oldest = backlog.oldest->next;
  }
  if (!hub.awaitRelease(offer))
    timeOut(findLateReaders());
  phase = Phase::Idle;
}

void ThreadRequest::serve() {
  if (reduces())
    reduce();
  else
    copy();
  phase = Phase::Served;
}

void ThreadRequest::takeOffer(Supplier &supplier) {
  supplier.offer = supplier.channel ? hub.take(*supplier.channel) : &offer;
  if (supplier.offer == nullptr) {
    std::vector<int> missing = {supplier.channel->sender};
    for (const Supplier &later : suppliers)
      if (&later > &supplier && later.channel && later.channel->head == nullptr)
        missing.push_back(later.channel->sender);
    timeOut(std::move(missing));
  }
  if (supplier.offer->description == offer.description)
    return;
  hub.abort("rank " + std::to_string(offer.rank) + " runs " + offer.description + " where rank " +
            std::to_string(supplier.offer->rank) + " runs " + supplier.offer->description);
  hub.throwIfAborted();
}

/// Returns the readers that have not taken the offer. If all have, one of them is stuck while it
/// reads, so it returns all.
std::vector<int> ThreadRequest::findLateReaders() const {
  std::vector<int> all, absent;
  for (const Reader &reader : readers) {
    all.push_back(reader.channel->receiver);
    if (!reader.posting.isTaken)
      absent.push_back(reader.channel->receiver);
  }
  return absent.empty() ? all : absent;
}

void ThreadRequest::timeOut(std::vector<int> missing) const {
  throw Error(describeTimeout(offer.rank, hub.getTimeoutSeconds(),
                              describeWait(std::move(missing), offer.description)));
}

void ThreadRequest::copy() {
  for (size_t i = 0; i < suppliers.size(); ++i) {
    takeOffer(suppliers[i]);
    const Offer &theirs = *suppliers[i].offer;
    const RunList &list = theirs.gatherRuns ? *theirs.gatherRuns : runs[i];
    list.forEach([&](int64_t from, int64_t to, int64_t length) {
      std::memcpy(offer.target + to * width, theirs.source + from * width, length * width);
    });
    if (suppliers[i].channel)
      hub.release(*suppliers[i].offer);
  }
}

void ThreadRequest::reduce() {
  if (suppliers.empty())
    return;
  for (size_t i = 0; i < suppliers.size(); ++i) {
    takeOffer(suppliers[i]);
    sources[i] = suppliers[i].offer->source;
    targets[i] = suppliers[i].offer->target;
  }
  if (kind == StepKind::ReduceScatter) {
    runs.front().forEach([&](int64_t from, int64_t to, int64_t length) {
      reducer(sources, from, {&offer.target, 1}, to, length);
    });
  } else {
    // Whichever rank is waiting does the work, and writes the result for all. The partial sums are
    // added in the group's order in any case.
    std::atomic<int64_t> &claimed = suppliers.front().offer->claimed;
    for (int64_t begin = 0; (begin = claimed.fetch_add(claimSize)) < elements;)
      reducer(sources, begin, targets, begin, std::min(claimSize, elements - begin));
  }
  for (Supplier &supplier : suppliers)
    if (supplier.channel)
      hub.release(*supplier.offer);
}

std::vector<std::unique_ptr<Transport>> createThreadTransports(int numRanks,
                                                               double timeoutSeconds) {
  if (numRanks < 1)
    throw Error("a transport needs at least one rank, not " + std::to_string(numRanks));
  auto hub = std::make_shared<Hub>(numRanks, timeoutSeconds);
  std::vector<std::unique_ptr<Transport>> transports;
  transports.reserve(numRanks);
  for (int rank = 0; rank < numRanks; ++rank)
    transports.push_back(std::make_unique<ThreadTransport>(hub, rank));
  return transports;
}

} // namespace autopar
