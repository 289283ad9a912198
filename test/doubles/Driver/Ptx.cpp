#include "Ptx.h"

#include "Grid.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace autopar::doubles {

/// Scans what follows the first `directive` in `text`, and returns how many values it found.
template <typename... Values>
static int scan(std::string_view text, std::string_view directive, const char *format,
                Values *...values) {
  size_t found = text.find(directive);
  if (found == std::string_view::npos)
    return 0;
  std::string rest(text.substr(found + directive.size(), 1024));
  return std::sscanf(rest.c_str(), format, values...);
}

static void checkHeader(const std::string &ptx, const Settings &settings) {
  int major = 0, minor = 0, target = 0;
  char suffix = 0;
  if (scan(ptx, ".version", "%d.%d", &major, &minor) != 2 ||
      scan(ptx, ".target", " sm_%d%c", &target, &suffix) < 1)
    throw JitError{"the module lacks .version or .target"};
  // PTX 7.0 came with CUDA 11.0, and they kept in step but for 8.6 to 8.8.
  int release = (major + 4) * 1000 + (minor + (major == 8 && minor >= 6)) * 10;
  if (release > settings.driverVersion)
    throw JitError{"unsupported .version " + std::to_string(major) + "." + std::to_string(minor),
                   CUDA_ERROR_UNSUPPORTED_PTX_VERSION};
  int device = settings.computeCapability;
  if (target > device || (suffix == 'a' && target != device) ||
      (suffix == 'f' && target / 10 != device / 10))
    throw JitError{".target sm_" + std::to_string(target) + " does not run on sm_" +
                   std::to_string(device)};
}

std::vector<Entry> readEntries(const std::string &ptx, const Settings &settings) {
  checkHeader(ptx, settings);
  // Nothing links a module, so it must hold all that it calls.
  if (ptx.find(".extern .func") != std::string::npos)
    throw JitError{"unresolved extern function"};
  std::vector<Entry> entries;
  for (size_t start = 0; (start = ptx.find(".entry", start)) != std::string::npos; ++start) {
    std::string_view head = std::string_view(ptx).substr(start, ptx.find('{', start) - start);
    std::array<char, 1024> name{};
    if (scan(head, ".entry", " %1023[^( \t\n]", name.data()) != 1)
      throw JitError{"an entry has no name"};
    Entry &entry = entries.emplace_back(Entry{name.data()});
    for (size_t at = 0; (at = head.find(".param", at)) != std::string::npos; ++at) {
      if (size_t bytes = 0;
          entry.numParameters == 0 &&
          scan(head.substr(at), ".param", " .align 8 .b8 %*[^[][%zu]", &bytes) == 1) {
        entry.numParameters = bytes / 8;
        entry.isPacked = true;
        continue;
      }
      int bits = 0;
      if (entry.isPacked || scan(head.substr(at), ".param", " .%*c%d", &bits) != 1 || bits != 64)
        throw Violation("the double passes only 64-bit parameters", CUDA_ERROR_NOT_SUPPORTED);
      ++entry.numParameters;
    }
    if (entry.numParameters * 8 > 32764)
      throw JitError{"'" + entry.name + "' uses too much parameter space"};
    scan(head, ".maxntid", "%u", &entry.maxThreads);
    scan(head, ".reqntid", "%u", &entry.requiredThreads);
  }
  return entries;
}

static void runTool(std::string source) {
  const char *chosen = std::getenv("AUTOPAR_GPU_TO_HOST");
  std::string tool = chosen && *chosen ? chosen : AUTOPAR_GPU_TO_HOST;
  std::array<char *, 3> command{tool.data(), source.data(), nullptr};
  pid_t child = 0;
  if (posix_spawn(&child, tool.c_str(), nullptr, nullptr, command.data(), environ) != 0)
    throw Violation("cannot run " + tool + ", which is built with the compiler",
                    CUDA_ERROR_FILE_NOT_FOUND);
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void *loadLowered(std::string_view ptx) {
  const char *folder = std::getenv("AUTOPAR_DUMP_KERNELS");
  if (!folder || !*folder)
    throw Violation("the double needs AUTOPAR_DUMP_KERNELS as it was for the compiler",
                    CUDA_ERROR_FILE_NOT_FOUND);
  unsigned long long hash = 0xcbf29ce484222325;
  for (unsigned char byte : ptx)
    hash = (hash ^ byte) * 0x100000001b3;
  std::array<char, 18> name{};
  std::snprintf(name.data(), name.size(), "/%016llx", hash);
  std::string stem = folder + std::string(name.data()), object = stem + loweredSuffix;
  if (access(object.c_str(), R_OK) != 0)
    runTool(stem + ".mlir");
  // The conversions of f16 and the maths functions.
  for (const char *helpers : {"libm.so.6", "libgcc_s.so.1"})
    dlopen(helpers, RTLD_NOW | RTLD_GLOBAL);
  void *library = dlopen(object.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *hooks = library ? dlsym(library, hooksSymbol) : nullptr;
  if (!hooks)
    throw Violation("cannot lower " + stem + ".mlir: " + dlerror(), CUDA_ERROR_INVALID_IMAGE);
  *static_cast<Hooks *>(hooks) = getHooks();
  return library;
}

const LoweredKernel &findLowered(void *library, const std::string &name) {
  void *kernel = dlsym(library, (kernelPrefix + name).c_str());
  if (!kernel)
    throw Violation("the PTX has an entry '" + name + "' and its MLIR does not",
                    CUDA_ERROR_INVALID_IMAGE);
  return *static_cast<const LoweredKernel *>(kernel);
}

} // namespace autopar::doubles
