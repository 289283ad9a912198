#include "Tool.h"

#include <csignal>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <thread>

namespace autopar::test {

constexpr int patienceMilliseconds = 60'000;

static int check(int result) {
  if (result < 0)
    throw std::system_error(errno, std::generic_category());
  return result;
}

Child::Child(const std::string &command, int columns) {
  Descriptor far;
  if (columns > 0) {
    stream = Descriptor(check(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)));
    check(unlockpt(stream.get()));
    winsize size{24, static_cast<uint16_t>(columns)};
    check(ioctl(stream.get(), TIOCSWINSZ, &size));
    far = Descriptor(check(open(ptsname(stream.get()), O_RDWR | O_NOCTTY | O_CLOEXEC)));
  } else {
    std::array<int, 2> ends{};
    check(pipe2(ends.data(), O_CLOEXEC));
    stream = Descriptor(ends[0]);
    far = Descriptor(ends[1]);
  }
  pid = check(fork());
  if (pid != 0)
    return;
  // The tests may themselves run in the background, with signals ignored.
  for (int number : {SIGINT, SIGTERM, SIGUSR1, SIGPIPE})
    std::signal(number, SIG_DFL);
  if (columns > 0) {
    setsid();
    ioctl(far.get(), TIOCSCTTY, 0);
  }
  dup2(far.get(), STDOUT_FILENO);
  dup2(far.get(), STDERR_FILENO);
  execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
  _exit(127);
}

Child::~Child() {
  if (pid == 0)
    return;
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
}

bool Child::readSome() {
  pollfd request{stream.get(), POLLIN};
  if (check(poll(&request, 1, patienceMilliseconds)) == 0 || output.size() > 50'000'000)
    throw Error("the child does not end, after: " + output.substr(0, 2000));
  std::array<char, 4096> block{};
  ssize_t count = read(stream.get(), block.data(), block.size());
  output.append(block.data(), std::max<ssize_t>(count, 0));
  return count > 0;
}

void Child::readUntil(const std::string &text) {
  while (output.find(text) == std::string::npos)
    if (!readSome())
      throw Error("the child ended without '" + text + "', after: " + output);
}

int Child::finish() {
  while (readSome()) {
  }
  return wait();
}

bool Child::isRunning() const {
  siginfo_t info{};
  check(waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT));
  return info.si_pid == 0;
}

int Child::wait() {
  for (int waited = 0; isRunning(); ++waited) {
    if (waited > patienceMilliseconds)
      throw Error("the child does not end");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  int status = 0;
  check(waitpid(std::exchange(pid, 0), &status, 0));
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void Child::signal(int number) const {
  ASSERT_NE(pid, 0);
  check(kill(pid, number));
}

void Child::type(char key) const { ASSERT_EQ(write(stream.get(), &key, 1), 1); }

void Child::fillPipe() const {
  std::string path = "/proc/self/fd/" + std::to_string(stream.get());
  Descriptor writer(check(open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC)));
  while (write(writer.get(), "\n", 1) == 1) {
  }
}

void Child::forbidWrites() const {
  rlimit none{};
  check(prlimit(pid, RLIMIT_FSIZE, &none, nullptr));
}

void RunToolTest::SetUp() {
  writeFile(folder / "model", serializeExecutable(makePickModel(2)));
  saveTensors(folder / "weights", PickWeights().list);
  saveBatches({8});
}

void RunToolTest::saveBatches(const Shape &shape, const char *name, int64_t last) {
  saveTensors(folder / "batches",
              {{name, makeIntegers(shape, {0, 4, 4, 2, 1, 1, 1, last}).getTensor()}});
}

std::string RunToolTest::getCommand(const std::string &arguments,
                                    const std::string &launcher) const {
  return "cd '" + folder / "" + "' && exec " + launcher + " '" AUTOPAR_RUN "' " + arguments;
}

std::string RunToolTest::run(const std::string &arguments, int expectedStatus) const {
  Child child(getCommand(arguments));
  EXPECT_EQ(child.finish(), expectedStatus) << arguments << '\n' << child.getOutput();
  return child.getOutput();
}

} // namespace autopar::test
