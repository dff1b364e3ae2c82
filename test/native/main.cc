// With no argument, this program lists the tests. Given a test's name, it runs that test. All the tests are in one
// translation unit, which compiles faster.
#include <climits>
#include <thread>

#include "../compatibility/binary.h"
#include "codec.h"
#include "links.h"
#include "one_sided.h"
#include "policy.h"
#include "refusals.h"

using namespace farbuf::test;

namespace {

// Deliberate bugs. A sanitizer must report each, which proves that the build has the sanitizers in it.
const Tests kPlanted = {
    {"plant a use after free",
     [] {
       Node node;
       Buffer &source = node.allocate(Kind::Heap, MiB, 1), &destination = node.allocate(Kind::Heap, MiB, 2);
       destination.heap = farbuf::Bytes();
       farbuf::Ticket copy = node.ticket();
       node.engine.copy(copy, source.whole, destination.whole);
       node.wait(copy);
     }},
    {"plant an overflow", [] { std::printf("%d\n", INT_MAX + ::getpid()); }},
    {"plant a race",
     [] {
       farbuf::LayoutBuilder builder;
       builder.add(nullptr, 0, 1);
       std::jthread other([&] { builder.add(nullptr, 1, 1); });
       builder.add(nullptr, 1, 1);
     }},
};

}  // namespace

int main(int count, char** arguments) {
  Tests tests = kPlanted;
  add_codec_tests(tests);
  add_policy_tests(tests);
  add_link_tests(tests);
  add_one_sided_tests(tests);
  add_refusal_tests(tests);
  if (count == 2) return tests.at(arguments[1])(), 0;
  for (const auto& [name, test] : tests) {
    if (!kPlanted.contains(name)) std::puts(name.c_str());
  }
}
