#include "payload/openssl.h"

#include <dlfcn.h>

#include <optional>
#include <string>

namespace farbuf::openssl {
namespace {

std::optional<Api> find_with(const std::string& prefix) {
  Api found;
#define FARBUF_FIND(Result, name, parameters)                                                           \
  found.name = reinterpret_cast<decltype(found.name)>(::dlsym(RTLD_DEFAULT, (prefix + #name).c_str())); \
  if (!found.name) return std::nullopt;
  FARBUF_OPENSSL_FUNCTIONS(FARBUF_FIND)
#undef FARBUF_FIND
  return found;
}

}  // namespace

const Api* api() {
  // In the Python wheel, Node's OpenSSL symbols start with "farbuf_". Unprefixed ones are the host program's.
  static const std::optional<Api> found =
      ::dlsym(RTLD_DEFAULT, "farbuf_SSL_new") ? find_with("farbuf_") : find_with("");
  return found ? &*found : nullptr;
}

}  // namespace farbuf::openssl
