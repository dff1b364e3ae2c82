// These functions replace their libc counterparts in Node's libraries. The calls are redirected during packaging.
#pragma once

#include <sys/socket.h>

#define FARBUF_EXPORT extern "C" __attribute__((visibility("default")))

FARBUF_EXPORT int farbuf_at_exit(void (*action)(void*), void* argument, void* library);
FARBUF_EXPORT int farbuf_socket(int domain, int type, int protocol);
FARBUF_EXPORT int farbuf_accept4(int listener, sockaddr* address, socklen_t* size, int flags);
