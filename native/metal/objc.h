// Objective-C from plain C++, so that building needs neither Apple's SDK nor its compiler.
#pragma once

#include <memory>
#include <string>

#include "base/library.h"

namespace farbuf::metal {

using Id = struct Object*;

Library framework(const std::string& name);

struct Runtime {
  Library objc{"/usr/lib/libobjc.A.dylib"};
  Library foundation = framework("Foundation");
  Id (*find_class)(const char*) = objc["objc_getClass"];
  void* (*selector)(const char*) = objc["sel_registerName"];
  void* send = objc["objc_msgSend"];
  void* (*push_pool)() = objc["objc_autoreleasePoolPush"];
  void (*pop_pool)(void*) = objc["objc_autoreleasePoolPop"];
};
inline const Runtime& runtime() { return loaded<Runtime>(); }

// Calls an Objective-C method. The arguments must have the method's exact types, since they form the signature that
// objc_msgSend is cast to. The cast is needed because arm64 passes variadic arguments differently.
template <typename Result = void, typename... Arguments>
Result send(Id receiver, const char* selector, Arguments... arguments) {
  auto method = reinterpret_cast<Result (*)(Id, void*, Arguments...)>(runtime().send);
  return method(receiver, runtime().selector(selector), arguments...);
}

// An autorelease pool. Objects from methods without "new" in their name live until the innermost pool ends.
class Pool {
 public:
  Pool() : token_(runtime().push_pool()) {}
  Pool(const Pool&) = delete;
  ~Pool() { runtime().pop_pool(token_); }

 private:
  void* token_;
};

struct Release {
  void operator()(Id object) const {
    Pool pool;
    send(object, "release");
  }
};
using Owned = std::unique_ptr<Object, Release>;

Id to_ns_string(const std::string& text);
std::string from_ns_string(Id string);

// Returns an NSError's localizedDescription.
std::string describe(Id error);

}  // namespace farbuf::metal
