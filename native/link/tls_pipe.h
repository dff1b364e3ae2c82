#pragma once

#include <mutex>

#include "link/pipe.h"
#include "payload/openssl.h"

namespace farbuf {

// A pipe over TLS 1.3 with a pre-shared key. OpenSSL gives out a record's bytes only once it has authenticated them.
class TlsPipe : public Pipe {
 public:
  // Makes one pipe for each socket and key. The handshakes run concurrently, and this blocks until all are complete.
  static Pipes connect(std::vector<Descriptor> sockets, const std::vector<Bytes>& keys, bool is_client,
                       Milliseconds timeout);

  TlsPipe(Descriptor socket, Bytes key, bool is_client);
  ~TlsPipe() override;

  size_t send_some(std::span<iovec> vectors, int) override;
  size_t receive_some(std::span<iovec> vectors) override;
  bool wait_readable(Milliseconds timeout) override { return may_have_more_ || socket_.wait_readable(timeout); }
  void wait_writable() override { socket_.wait_writable(); }
  void rest() override;

 private:
  struct Library;
  static const Library& library();
  static TlsPipe& of(openssl::Bio* bio);

  // Advances the handshake, and returns whether it is complete.
  bool shake_hands();
  void encrypt(std::span<iovec> vectors);
  void write_record(const void* plain, size_t size);
  // Writes buffered ciphertext to the socket, and returns whether all of it was written.
  bool send_records();
  int read_records(char* into, size_t size);

  const Bytes key_;
  const bool is_client_;

  // Guards `ssl_` and `outgoing_`, which the sending and the receiving thread share.
  std::mutex mutex_;
  openssl::Ssl* ssl_;
  Bytes outgoing_;

  // Only the sending thread uses these.
  size_t outgoing_sent_ = 0;
  size_t unreported_ = 0;  // how many plaintext bytes were encrypted but not yet reported as sent by send_some()
  uint64_t under_this_key_ = 0;

  // Only the receiving thread uses these.
  Bytes incoming_;
  std::span<const uint8_t> unread_;
  bool is_established_ = false, may_have_more_ = false;
  Status broken_;
};

}  // namespace farbuf
