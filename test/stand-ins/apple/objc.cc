// Stand-ins for libobjc and Foundation.
#include <mutex>
#include <set>
#include <vector>

#include "frameworks.h"

namespace apple {
namespace {

// Never destroyed, since other threads may still send messages while the process exits.
auto& mutex = *new std::mutex;
auto& alive = *new std::set<const Object*>;
auto& selectors = *new std::set<std::string>;

thread_local std::vector<std::vector<Object*>> pools;

struct Failure : Object {
  explicit Failure(std::string words) : Object("NSError", known), description(std::move(words)) {}
  std::string description;
  static inline const Methods known{{"localizedDescription", method([](Failure* self, Selector) {
                                       return autorelease(new String(self->description));
                                     })}};
};

const Methods kStringMethods{{"UTF8String", method([](String* self, Selector) { return self->text.c_str(); })}};
const Methods kStringClassMethods{{"stringWithUTF8String:", method([](Object*, Selector, const char* text) {
                                     return autorelease(new String(text));
                                   })}};

}  // namespace

Object::Object(const char* class_name, const Methods& known) : name(class_name), methods(known) {
  std::lock_guard lock(mutex);
  alive.insert(this);
  trace(std::string("new ") + name);
}

String::String(std::string value) : Object("NSString", kStringMethods), text(std::move(value)) {}

Object* new_error(const std::string& description) { return autorelease(new Failure(description)); }

void require_alive(const Object* object) {
  std::lock_guard lock(mutex);
  if (!alive.contains(object)) die("an object was used after its last release, or is no object");
}

Object* retain(Object* object) {
  require_alive(object);
  std::lock_guard lock(mutex);
  object->references++;
  return object;
}

void release(Object* object) {
  require_alive(object);
  std::unique_lock lock(mutex);
  if (--object->references > 0) return;
  alive.erase(object);
  lock.unlock();
  trace(std::string("gone ") + object->name);
  delete object;
}

Object* autorelease(Object* object) {
  if (pools.empty()) die(std::string(object->name) + " was autoreleased with no pool in place");
  pools.back().push_back(object);
  return object;
}

EXPORT void* objc_autoreleasePoolPush() {
  pools.emplace_back();
  return reinterpret_cast<void*>(pools.size());
}

EXPORT void objc_autoreleasePoolPop(void* token) {
  if (reinterpret_cast<size_t>(token) != pools.size()) die("pools were popped out of order");
  auto objects = std::move(pools.back());
  pools.pop_back();
  for (Object* object : objects) release(object);
}

EXPORT Object* objc_getClass(const char* name) {
  static Object* string_class = new Object("Class", kStringClassMethods);
  return name == std::string("NSString") ? string_class : nullptr;
}

EXPORT Selector sel_registerName(const char* name) {
  std::lock_guard lock(mutex);
  return selectors.insert(name).first->c_str();
}

extern "C" __attribute__((used)) void* find_method(Object* receiver, Selector selector) {
  if (!receiver) return method([] { return U{0}; });
  require_alive(receiver);
  if (selector == std::string("retain")) return reinterpret_cast<void*>(retain);
  if (selector == std::string("release")) return reinterpret_cast<void*>(release);
  auto found = receiver->methods.find(selector);
  if (found == receiver->methods.end())
    die(std::string("unrecognized selector ") + selector + " sent to " + receiver->name);
  return found->second;
}

}  // namespace apple

// Like Apple's objc_msgSend, this jumps to the method with the caller's argument registers and stack unchanged.
asm(R"(
  .pushsection .text
  .globl objc_msgSend
  .type objc_msgSend, @function
objc_msgSend:
  push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax
  call find_method
  mov %rax, %r11
  pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi
  jmp *%r11
  .popsection
)");
