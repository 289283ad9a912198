#include "../CApiSupport.h"
#include "autopar-c/Checkpoint.h"
#include "autopar/Runtime/Checkpoint.h"

using namespace autopar;
using namespace autopar::capi;

struct AutoparCheckpoint : LoadedCheckpoint {};

AutoparStatus autoparTrainerSave(AutoparTrainer *trainer, const char *folder, const char *status,
                                 int keepLast, int64_t *number) {
  return guard([&] {
    int64_t saved = saveCheckpoint(*require(trainer, "trainer")->trainer, require(folder, "folder"),
                                   {status != nullptr ? status : "", keepLast});
    if (number != nullptr)
      *number = saved;
  });
}

AutoparStatus autoparTrainerLoad(AutoparTrainer *trainer, const char *folder, const int64_t *number,
                                 int flags, AutoparCheckpoint **loaded) {
  return guard([&] {
    if (loaded != nullptr)
      *loaded = nullptr;
    if ((flags & ~(AUTOPAR_LOAD_IGNORE_EMPTY | AUTOPAR_LOAD_PARTIAL)) != 0)
      throw Error("flags is " + std::to_string(flags) + ", which has an unknown bit");
    LoadOptions options{.ignoreEmpty = (flags & AUTOPAR_LOAD_IGNORE_EMPTY) != 0,
                        .partial = (flags & AUTOPAR_LOAD_PARTIAL) != 0};
    if (number != nullptr)
      options.number = *number;
    std::optional<LoadedCheckpoint> result =
        loadCheckpoint(*require(trainer, "trainer")->trainer, require(folder, "folder"), options);
    if (result && loaded != nullptr)
      *loaded = new AutoparCheckpoint{std::move(*result)};
  });
}

int64_t autoparCheckpointNumber(const AutoparCheckpoint *checkpoint) {
  return checkpoint != nullptr ? checkpoint->number : -1;
}

const char *autoparCheckpointStatus(const AutoparCheckpoint *checkpoint) {
  return checkpoint != nullptr ? checkpoint->status.c_str() : "";
}

void autoparCheckpointDestroy(AutoparCheckpoint *checkpoint) { delete checkpoint; }

AutoparStatus autoparTrainerSaveWeights(AutoparTrainer *trainer, const char *path) {
  return guard([&] { require(trainer, "trainer")->trainer->saveWeights(require(path, "path")); });
}
