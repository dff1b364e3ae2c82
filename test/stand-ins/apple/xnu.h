// Declarations that macOS's headers have and Linux's lack. xnu_sockets.cc defines the function.
#pragma once

#include <sys/types.h>

#include <cstdint>

#define SO_NOSIGPIPE 0x1022

extern "C" int getpeereid(int socket, uid_t* user, gid_t* group);
