#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_SAVETHREAD_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_SAVETHREAD_H

#include "Runtime/Checkpoint/Folder.h"
#include "Runtime/Checkpoint/Mailbox.h"
#include "StateCopy.h"
#include "autopar/Runtime/Checkpoint.h"

#include <condition_variable>
#include <thread>

namespace autopar {

/// A checkpoint that is begun. All processes know its place, and process 0 holds its draft.
struct SaveTarget {
  std::string folder, draftPath;
  int64_t number = 0;
  std::unique_ptr<checkpoint::Draft> draft;
};

/// All that a background save needs. Of the trainer it uses only `claims`.
struct SaveTask {
  SaveTarget target;
  SaveOptions options;
  checkpoint::Division division;
  checkpoint::MergeSettings merge;
  proto::Strategy strategy;
  /// Those of this process's ranks, by rank.
  std::map<int, StateCopy> copies;
  checkpoint::Claims *claims;
  double timeoutSeconds;
};

/// One process's part in a background save.
///
/// Every process writes its ranks' files. All but process 0 then post a receipt and are done.
/// Process 0 waits for the receipts, and publishes the draft as a plain save does. A process that
/// fails posts why, so that none waits for it until the time-out.
class SaveThread final : public BackgroundSave {
public:
  /// The process's exit waits for the save.
  static std::shared_ptr<SaveThread> start(SaveTask task);
  explicit SaveThread(SaveTask task);
  /// Prints a failure that nobody was told of.
  ~SaveThread() override;

  int64_t getNumber() const override { return task.target.number; }
  bool isDone() const override;
  void wait() override;

  /// Like `wait`, but keeps a failure for later.
  void awaitOutcome();
  struct Outcome {
    /// Empty if the checkpoint is saved.
    std::string failure;
    /// Whether some process has not been told of the failure yet.
    bool isNews;
  };
  /// Like `wait`, as a call that all processes make. Throws Error only if one does not arrive.
  Outcome waitTogether(World &world);

private:
  enum class Stage : uint8_t {
    Writing,
    /// This process's files are written, or have failed.
    Written,
    /// The thread has nothing left to do.
    Done,
    /// `failure` is the outcome for the whole job.
    Settled
  };

  static void finishAtExit();
  void printUntoldFailure();
  std::string describeFailure() const;

  void run();
  void writeFiles(std::vector<checkpoint::Receipt> &receipts);
  void publish(std::vector<checkpoint::Receipt> &receipts);
  /// Runs a part of the save. Returns the job's first failure if this part fails, and else "".
  std::string attempt(FunctionRef<void()> part);
  /// Polls until `hasHappened`, a failure in any process, or the time-out. Returns the failure.
  std::string poll(FunctionRef<bool()> hasHappened, FunctionRef<std::string()> describeAwaited);

  /// Keeps an earlier failure, and a later stage.
  void advance(Stage reached, const std::string &reason = "");
  /// Returns the failure by then, or "".
  std::string await(Stage wanted);

  SaveTask task;
  checkpoint::Mailbox mailbox;
  const int firstRank;
  const bool hasPeers;
  const pid_t owner = getpid();

  /// Why this process's files are not written. It does not change from `Stage::Written` on.
  std::string writeFailure;

  mutable std::mutex mutex;
  std::condition_variable changed;
  Stage stage = Stage::Writing;
  std::string failure;
  bool isTold = false;
  std::thread thread;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_SAVETHREAD_H
