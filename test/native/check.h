// A minimal test framework. mocha lists the tests, and runs each in a process of its own.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>

#define CHECK(condition) ((condition) ? void() : farbuf::test::fail(#condition, __FILE__, __LINE__))

namespace farbuf::test {

[[noreturn]] inline void fail(const char* what, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
  std::abort();
}

using Tests = std::map<std::string, std::function<void()>>;

}  // namespace farbuf::test
