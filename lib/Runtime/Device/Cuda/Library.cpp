#include "Library.h"

#include "autopar/Support/Error.h"

#include <dlfcn.h>

namespace autopar::cuda {

Library::Library(std::string name, std::string_view advice)
    : soname(std::move(name)), handle(dlopen(soname.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle == nullptr)
    throw Error("cannot load " + soname + " (" + dlerror() + "); " + std::string(advice));
}

void *Library::find(const char *symbol) const {
  void *address = dlsym(handle, symbol);
  if (address == nullptr)
    throw Error(soname + " is too old: it lacks " + symbol);
  return address;
}

} // namespace autopar::cuda
