#include "metal/objc.h"

namespace farbuf::metal {

Library framework(const std::string& name) {
  return Library("/System/Library/Frameworks/" + name + ".framework/" + name);
}

Id to_ns_string(const std::string& text) {
  bool whole = text.find('\0') == std::string::npos;
  Id string = whole ? send<Id>(runtime().find_class("NSString"), "stringWithUTF8String:", text.c_str()) : nullptr;
  if (!string) throw Error(Code::Invalid, "Metal takes only UTF-8 text without NUL characters");
  return string;
}

std::string from_ns_string(Id string) {
  auto text = send<const char*>(string, "UTF8String");
  return text ? text : "";
}

std::string describe(Id error) {
  return error ? from_ns_string(send<Id>(error, "localizedDescription")) : "Metal gave no reason";
}

}  // namespace farbuf::metal
