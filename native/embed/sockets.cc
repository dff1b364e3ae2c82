// Tags every socket that Node opens, so that a forked child can close them without closing the host program's sockets.
#include "base/platform.h"
#include "embed/hooks.h"

namespace {

int marked(int socket) {
  if (socket >= 0) farbuf::platform::mark_as_private(socket);
  return socket;
}

}  // namespace

int farbuf_socket(int domain, int type, int protocol) { return marked(::socket(domain, type, protocol)); }

int farbuf_accept4(int listener, sockaddr* address, socklen_t* size, int flags) {
  return marked(::accept4(listener, address, size, flags));
}
