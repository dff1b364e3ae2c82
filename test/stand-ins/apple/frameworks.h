// The object model behind the stand-ins for libobjc, Foundation, CoreFoundation, Metal and IOSurface.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

#include "stand_in.h"

namespace apple {

using U = uint64_t;
using Methods = std::map<std::string, void*>;

// A reference-counted Objective-C object. A message to a freed object, or an unknown selector, aborts the process.
struct Object {
  Object(const char* class_name, const Methods& known);
  virtual ~Object() = default;

  const char* name;
  const Methods& methods;
  long references = 1;
};

Object* retain(Object* object);
void release(Object* object);
Object* autorelease(Object* object);
void require_alive(const Object* object);

template <typename T>
T* as(const void* pointer) {
  auto* object = static_cast<Object*>(const_cast<void*>(pointer));
  require_alive(object);
  auto* cast = dynamic_cast<T*>(object);
  if (!cast) die(std::string("an argument is of the wrong class: ") + object->name);
  return cast;
}

// Converts a lambda to a method pointer. The lambda takes the receiver, the selector and then the arguments.
template <typename Lambda>
void* method(Lambda lambda) {
  return reinterpret_cast<void*>(+lambda);
}
using Selector = const char*;

struct String : Object {
  explicit String(std::string value);
  std::string text;
};

Object* new_error(const std::string& description);

}  // namespace apple
