#include "SaveThread.h"

#include "Runtime/Collectives/Timeout.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <csignal>

namespace autopar {
namespace {

/// The saves that the process's exit must wait for. It is never destroyed.
struct LiveSaves {
  std::mutex mutex;
  std::vector<std::weak_ptr<SaveThread>> saves;
  /// A forked child has none of their threads.
  std::atomic<pid_t> lastStarter = 0;
};

LiveSaves &getLiveSaves() {
  static auto *live = new LiveSaves;
  return *live;
}

} // namespace

std::shared_ptr<SaveThread> SaveThread::start(SaveTask task) {
  auto save = std::make_shared<SaveThread>(std::move(task));
  LiveSaves &live = getLiveSaves();
  if (live.lastStarter.exchange(getpid()) == 0)
    std::atexit(finishAtExit);
  {
    std::scoped_lock lock(live.mutex);
    std::erase_if(live.saves, [](const auto &old) { return old.expired(); });
    live.saves.push_back(save);
  }
  // The thread inherits this mask, and so leaves signals to the embedder's threads.
  sigset_t all{}, usual{};
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  try {
    save->thread = std::thread(&SaveThread::run, save.get());
  } catch (const std::system_error &error) {
    save->writeFailure =
        save->attempt([&] { throw Error(std::string("cannot start a thread: ") + error.what()); });
    save->run();
  }
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  return save;
}

SaveThread::SaveThread(SaveTask given)
    : task(std::move(given)), mailbox(task.target.draftPath, task.target.number),
      firstRank(task.copies.begin()->first),
      hasPeers(task.copies.size() < task.division.assignments.size()) {}

SaveThread::~SaveThread() {
  if (thread.joinable())
    thread.join();
  printUntoldFailure();
}

void SaveThread::finishAtExit() {
  LiveSaves &live = getLiveSaves();
  if (live.lastStarter != getpid())
    return;
  std::scoped_lock lock(live.mutex);
  for (const std::weak_ptr<SaveThread> &each : live.saves) {
    if (std::shared_ptr<SaveThread> save = each.lock(); save && save->owner == getpid()) {
      save->awaitOutcome();
      save->printUntoldFailure();
    }
  }
}

void SaveThread::printUntoldFailure() {
  std::scoped_lock lock(mutex);
  if (!failure.empty() && !std::exchange(isTold, true))
    writeAll(STDERR_FILENO, "autopar: error: " + describeFailure() + "\n");
}

std::string SaveThread::describeFailure() const {
  return "the background save of checkpoint " + std::to_string(getNumber()) + " in " +
         quote(task.target.folder) + " has failed: " + failure;
}

void SaveThread::run() {
  std::vector<checkpoint::Receipt> receipts;
  if (writeFailure.empty())
    writeFailure = attempt([&] { writeFiles(receipts); });
  advance(Stage::Written, writeFailure);
  task.copies.clear();
  if (firstRank != 0)
    return advance(Stage::Done);

  if (await(Stage::Written).empty())
    advance(Stage::Written, attempt([&] { publish(receipts); }));
  // The other processes may have yet to read why the save has failed.
  if (std::string reason = await(Stage::Written);
      hasPeers && !reason.empty() && mailbox.postFailure(reason))
    task.target.draft->abandon();
  task.target.draft.reset();
  advance(Stage::Settled);
}

void SaveThread::writeFiles(std::vector<checkpoint::Receipt> &receipts) {
  receipts.resize(task.division.assignments.size());
  for (auto &[rank, held] : task.copies) {
    StateCopy copy = std::move(held);
    receipts[rank] = writeRankFile(task.division, rank, task.target.draftPath,
                                   [&](size_t index, int64_t) { return copy.getPiece(index); });
    if (firstRank != 0 && !receipts[rank].empty())
      mailbox.postReceipt(rank, receipts[rank]);
  }
}

void SaveThread::publish(std::vector<checkpoint::Receipt> &receipts) {
  std::vector<int> missing;
  for (int rank = 0; rank < std::ssize(receipts); ++rank)
    if (receipts[rank].empty() && !task.division.assignments[rank].empty())
      missing.push_back(rank);
  auto haveArrived = [&] {
    mailbox.collectReceipts(missing, receipts);
    return missing.empty();
  };
  if (std::string reason = poll(haveArrived, [&] { return describeWait(missing, "the save"); });
      !reason.empty())
    return advance(Stage::Written, reason);
  completeDraft(task.target.draftPath,
                makeManifest(std::move(task.division), receipts, task.merge, task.options.status),
                task.strategy);
  task.target.draft->publish(task.options.keepLast, *task.claims);
}

std::string SaveThread::attempt(FunctionRef<void()> part) {
  try {
    part();
    return "";
  } catch (const std::exception &error) {
    if (!hasPeers)
      return error.what();
    std::string own = "rank " + std::to_string(firstRank) + ": " + error.what();
    // One failure may cause others, so all processes report the first.
    std::string first = mailbox.findFailure();
    if (first.empty())
      mailbox.postFailure(own);
    return first.empty() ? own : first;
  }
}

std::string SaveThread::poll(FunctionRef<bool()> hasHappened,
                             FunctionRef<std::string()> describeAwaited) {
  Patience patience(task.timeoutSeconds);
  for (std::chrono::milliseconds pause(1); !hasHappened();
       pause = std::min(2 * pause, Patience::longestSleep)) {
    if (std::string reason = mailbox.findFailure(); !reason.empty())
      return reason;
    if (patience.isSpent())
      return describeTimeout(firstRank, task.timeoutSeconds, describeAwaited());
    std::unique_lock lock(mutex);
    if (changed.wait_for(lock, pause, [&] { return !failure.empty(); }))
      return failure;
  }
  return "";
}

void SaveThread::advance(Stage reached, const std::string &reason) {
  std::scoped_lock lock(mutex);
  stage = std::max(stage, reached);
  if (failure.empty())
    failure = reason;
  changed.notify_all();
}

std::string SaveThread::await(Stage wanted) {
  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return stage >= wanted; });
  return failure;
}

bool SaveThread::isDone() const {
  std::scoped_lock lock(mutex);
  return stage >= Stage::Done;
}

void SaveThread::awaitOutcome() {
  std::string reason = await(Stage::Done);
  if (std::scoped_lock lock(mutex); stage == Stage::Settled)
    return;
  try {
    if (reason.empty())
      reason = poll([&] { return mailbox.isPublished(); },
                    [] { return describeWait({0}, "the save, which it may yet complete"); });
  } catch (const std::exception &error) {
    reason = error.what();
  }
  advance(Stage::Settled, reason);
}

void SaveThread::wait() {
  if (owner != getpid())
    throw Error("the save runs in the process that this one was forked from");
  awaitOutcome();
  std::scoped_lock lock(mutex);
  if (failure.empty())
    return;
  isTold = true;
  throw Error(describeFailure());
}

SaveThread::Outcome SaveThread::waitTogether(World &world) {
  constexpr std::string_view purpose = "waiting for a background save";
  // Process 0 learns here of a failure that could not be posted.
  await(Stage::Written);
  for (const std::string &reason : world.gather(writeFailure, purpose))
    advance(Stage::Written, reason);
  std::string outcome = await(Stage::Done);
  if (std::error_code ignored; firstRank == 0 && !outcome.empty())
    std::filesystem::remove_all(task.target.draftPath, ignored);

  std::unique_lock lock(mutex);
  std::string own = (isTold ? "+" : "-") + outcome;
  lock.unlock();
  std::vector<std::string> all = world.gather(own, purpose);
  lock.lock();
  stage = Stage::Settled;
  failure = all.front().substr(1);
  isTold = true;
  bool isNews = std::ranges::any_of(all, [](const std::string &each) { return each[0] == '-'; });
  return {failure.empty() ? "" : describeFailure(), isNews};
}

} // namespace autopar
