#include "Hub.h"

#include "Runtime/Collectives/Timeout.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Host.h"

#include <chrono>
#include <thread>

namespace autopar {

/// A rank spins for a few times what it costs to sleep and be woken.
static constexpr std::chrono::microseconds spinTime(200);

Hub::Hub(int numRanks, double timeoutSeconds)
    : mailboxes(numRanks), spins(numRanks <= countHostCores()), timeoutSeconds(timeoutSeconds) {}

template <typename Condition>
bool Hub::await(int rank, Condition isMet) {
  auto isOver = [&] { return isMet() || aborted; };
  if (!isOver()) {
    auto begin = std::chrono::steady_clock::now();
    // Yielding keeps the spin harmless when other programs take some of the cores.
    while (spins && !isOver() && std::chrono::steady_clock::now() < begin + spinTime)
      std::this_thread::yield();
    if (!isOver()) {
      std::unique_lock lock(mailboxes[rank].mutex);
      Patience patience(timeoutSeconds);
      while (!mailboxes[rank].changed.wait_for(lock, Patience::longestSleep, isOver))
        if (patience.isSpent())
          return false;
    }
    mailboxes[rank].blocked += std::chrono::steady_clock::now() - begin;
  }
  throwIfAborted();
  return true;
}

Channel &Hub::getChannel(int sender, int receiver) {
  Mailbox &mailbox = mailboxes[receiver];
  std::scoped_lock lock(mailbox.mutex);
  mailbox.channels.resize(getNumRanks() / channelsPerBlock + 1);
  std::unique_ptr<ChannelBlock> &block = mailbox.channels[sender / channelsPerBlock];
  int position = sender % channelsPerBlock;
  if (!block) {
    block = std::make_unique<ChannelBlock>();
    for (int next = sender - position; Channel &channel : *block) {
      channel.sender = next++;
      channel.receiver = receiver;
    }
  }
  return (*block)[position];
}

void Hub::post(Channel &channel, Posting &posting) {
  Mailbox &mailbox = mailboxes[channel.receiver];
  {
    std::scoped_lock lock(mailbox.mutex);
    posting.next = nullptr;
    posting.isTaken = false;
    if (channel.head)
      channel.tail->next = &posting;
    else
      channel.head = &posting;
    channel.tail = &posting;
  }
  mailbox.changed.notify_one();
}

Offer *Hub::take(Channel &channel) {
  if (!await(channel.receiver, [&] { return channel.head != nullptr; }))
    return nullptr;
  std::scoped_lock lock(mailboxes[channel.receiver].mutex);
  Posting *posting = channel.head;
  channel.head = posting->next;
  posting->isTaken = true;
  return posting->offer;
}

void Hub::release(Offer &offer) {
  Mailbox &mailbox = mailboxes[offer.rank];
  if (--offer.users > 0)
    return;
  // The offer may be gone now. The lock orders the wake-up after the owner's last look at it.
  std::scoped_lock lock(mailbox.mutex);
  mailbox.changed.notify_one();
}

bool Hub::awaitRelease(const Offer &offer) {
  return await(offer.rank, [&] { return offer.users == 0; });
}

void Hub::abort(const std::string &why) {
  std::call_once(firstAbort, [&] {
    reason = why;
    aborted = true;
  });
  for (Mailbox &mailbox : mailboxes) {
    std::scoped_lock lock(mailbox.mutex);
    mailbox.changed.notify_one();
  }
}

void Hub::throwIfAborted() const {
  if (aborted)
    throw Error(reason);
}

} // namespace autopar
