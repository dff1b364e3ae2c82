// The wheel's `farbuf` command. It starts Node on the boot.cjs in the same folder as this program.
#include <node.h>

#include <filesystem>
#include <utility>
#include <vector>

#include "embed/hooks.h"

extern "C" int __cxa_atexit(void (*)(void*), void*, void*);

int farbuf_at_exit(void (*action)(void*), void* argument, void* library) {
  return __cxa_atexit(action, argument, library);
}

int main(int count, char** given) {
  std::string boot = std::filesystem::read_symlink("/proc/self/exe").replace_filename("boot.cjs");
  std::vector<std::string> arguments{given[0], "--use-bundled-ca", "--", boot};
  arguments.insert(arguments.end(), given + 1, given + count);

  // libuv expects the arguments to lie end to end, as the kernel lays them out.
  std::string packed;
  for (const std::string& argument : arguments) packed += argument + '\0';
  std::vector<char*> pointers;
  for (char* next = packed.data(); const std::string& argument : arguments)
    pointers.push_back(std::exchange(next, next + argument.size() + 1));
  pointers.push_back(nullptr);
  return node::Start(static_cast<int>(arguments.size()), pointers.data());
}
