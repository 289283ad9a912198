#ifndef AUTOPAR_TEST_RUN_TOOL_H
#define AUTOPAR_TEST_RUN_TOOL_H

#include "Files.h"
#include "TestSupport.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Descriptor.h"

namespace autopar::test {

using testing::HasSubstr;

/// A shell command in a child process, with both of its streams on one pipe or terminal. A wait of
/// a minute throws.
class Child {
public:
  /// With `columns`, it writes to a pseudo-terminal of that width, which controls it.
  explicit Child(const std::string &command, int columns = 0);
  Child(const Child &) = delete;
  ~Child();

  void readUntil(const std::string &text);
  /// Reads to the end, and returns the exit status; minus the signal that ended it.
  int finish();
  /// The same, without reading.
  int wait();
  bool isRunning() const;
  const std::string &getOutput() const { return output; }

  void signal(int number) const;
  void type(char key) const;
  /// Makes its next write block.
  void fillPipe() const;
  /// Makes its writes to files fail, as on a full disk.
  void forbidWrites() const;
  void closePipe() { stream = Descriptor(); }

private:
  bool readSome();

  int pid = 0;
  Descriptor stream;
  std::string output;
};

/// A folder with makePickModel(2), its weights and two batches.
class RunToolTest : public testing::Test {
protected:
  void SetUp() override;
  void saveBatches(const Shape &shape, const char *name = "ids", int64_t last = 3);

  /// The shell command that becomes the tool, or a launcher of it, in the folder.
  std::string getCommand(const std::string &arguments, const std::string &launcher = "") const;
  /// What the tool prints to either stream.
  std::string run(const std::string &arguments, int expectedStatus = 0) const;

  TemporaryFolder folder;
  std::string files = "model --weights weights --batches batches ";
};

} // namespace autopar::test

#endif // AUTOPAR_TEST_RUN_TOOL_H
