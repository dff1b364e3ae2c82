// Declarations that are in macOS's headers but not in Linux's. getpeereid is defined in xnu_sockets.cc.
#pragma once

#include <sys/types.h>

#include <cstdint>

#define SO_NOSIGPIPE 0x1022

extern "C" int getpeereid(int socket, uid_t* user, gid_t* group);
