#pragma once

#include <dlfcn.h>

#include "base/error.h"

namespace farbuf {

// A vendor's library, opened at run time and never closed.
class Library {
 public:
  explicit Library(const std::string& path) : path_(path), handle_(::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (!handle_) throw Error(Code::Device, "cannot load " + path + " (" + ::dlerror() + ")");
  }

  bool has(const char* name) const { return ::dlsym(handle_, name) != nullptr; }

  // A symbol's address, which converts to any pointer type.
  struct Symbol {
    void* address;
    template <typename T>
    operator T*() const {
      return reinterpret_cast<T*>(address);
    }
  };

  Symbol optional(const char* name) const { return {::dlsym(handle_, name)}; }

  Symbol operator[](const char* name) const {
    if (!has(name)) throw Error(Code::Device, path_ + " lacks " + name + ", so it is too old");
    return optional(name);
  }

 private:
  std::string path_;
  void* handle_;
};

// Returns the process's one `Api`, a struct whose initializers open a library and look up its functions. Throws if the
// library is absent or too old. The struct is never destroyed, since threads may still call it while the process exits.
template <typename Api>
const Api& loaded() {
  static const Api& api = *new Api;
  return api;
}

}  // namespace farbuf
