// The OpenSSL that is built into Node.js, found among the process's symbols. Building farbuf needs no OpenSSL headers.
#pragma once

#include <cstddef>

namespace farbuf::openssl {

struct Context;
struct Ssl;
struct Bio;
struct BioMethod;

constexpr int kWantRead = 2;
constexpr int kVerifyPeer = 1;
constexpr int kSetMinProtoVersion = 123, kTls13 = 0x0304;
constexpr int kBioSourceSink = 0x0400, kBioFlush = 11, kBioRetryRead = 0x09, kBioRetryFlags = 0x0f;

using ClientKey = unsigned (*)(Ssl*, const char* hint, char* identity, unsigned identity_room, unsigned char* key,
                               unsigned room);
using ServerKey = unsigned (*)(Ssl*, const char* identity, unsigned char* key, unsigned room);

#define FARBUF_OPENSSL_FUNCTIONS(X)                                         \
  X(const void*, TLS_method, ())                                            \
  X(Context*, SSL_CTX_new, (const void*))                                   \
  X(long, SSL_CTX_ctrl, (Context*, int, long, void*))                       \
  X(int, SSL_CTX_set_ciphersuites, (Context*, const char*))                 \
  X(int, SSL_CTX_set_num_tickets, (Context*, size_t))                       \
  X(void, SSL_CTX_set_psk_client_callback, (Context*, ClientKey))           \
  X(void, SSL_CTX_set_psk_server_callback, (Context*, ServerKey))           \
  X(Ssl*, SSL_new, (Context*))                                              \
  X(void, SSL_free, (Ssl*))                                                 \
  X(void, SSL_set_verify, (Ssl*, int, void*))                               \
  X(void, SSL_set_bio, (Ssl*, Bio*, Bio*))                                  \
  X(Bio*, SSL_get_rbio, (const Ssl*))                                       \
  X(int, SSL_connect, (Ssl*))                                               \
  X(int, SSL_accept, (Ssl*))                                                \
  X(int, SSL_session_reused, (const Ssl*))                                  \
  X(int, SSL_key_update, (Ssl*, int))                                       \
  X(int, SSL_read, (Ssl*, void*, int))                                      \
  X(int, SSL_write, (Ssl*, const void*, int))                               \
  X(int, SSL_get_error, (const Ssl*, int))                                  \
  X(void, ERR_clear_error, ())                                              \
  X(BioMethod*, BIO_meth_new, (int, const char*))                           \
  X(int, BIO_meth_set_read, (BioMethod*, int (*)(Bio*, char*, int)))        \
  X(int, BIO_meth_set_write, (BioMethod*, int (*)(Bio*, const char*, int))) \
  X(int, BIO_meth_set_ctrl, (BioMethod*, long (*)(Bio*, int, long, void*))) \
  X(Bio*, BIO_new, (const BioMethod*))                                      \
  X(void, BIO_set_init, (Bio*, int))                                        \
  X(void, BIO_set_data, (Bio*, void*))                                      \
  X(void*, BIO_get_data, (Bio*))                                            \
  X(void, BIO_set_flags, (Bio*, int))                                       \
  X(void, BIO_clear_flags, (Bio*, int))

struct Api {
#define FARBUF_MEMBER(Result, name, parameters) Result(*name) parameters;
  FARBUF_OPENSSL_FUNCTIONS(FARBUF_MEMBER)
#undef FARBUF_MEMBER
};

// Null if the process lacks one of the functions.
const Api* api();

}  // namespace farbuf::openssl
