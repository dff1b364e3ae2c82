#include "link/tls_pipe.h"

#include <algorithm>

namespace farbuf {
namespace {

constexpr size_t kRecordBytes = 16 << 10;
// TLS records are sent and received in batches of this size, which fit in the CPU's cache.
constexpr size_t kBatchBytes = 256 << 10;
// The key is changed after this many records, which is well below RFC 8446's limit for one AES-GCM key.
constexpr uint64_t kRecordsPerKey = 1 << 22;

const openssl::Api& ssl() { return *openssl::api(); }

[[noreturn]] void fail(const char* what) {
  ssl().ERR_clear_error();
  throw Error(Code::PeerLost, what);
}

}  // namespace

struct TlsPipe::Library {
  openssl::Context* context;
  openssl::BioMethod* method;
};

TlsPipe& TlsPipe::of(openssl::Bio* bio) { return *static_cast<TlsPipe*>(ssl().BIO_get_data(bio)); }

const TlsPipe::Library& TlsPipe::library() {
  static constexpr auto give_key = [](openssl::Ssl* asking, const char*, unsigned char* key, unsigned room) {
    const Bytes& own = of(ssl().SSL_get_rbio(asking)).key_;
    return own.size() <= room ? static_cast<unsigned>(std::ranges::copy(own, key).out - key) : 0;
  };
  static const Library made = [] {
    auto* context = ssl().SSL_CTX_new(ssl().TLS_method());
    auto* method = ssl().BIO_meth_new(openssl::kBioSourceSink, "farbuf");
    if (!context || !method || !ssl().SSL_CTX_ctrl(context, openssl::kSetMinProtoVersion, openssl::kTls13, nullptr) ||
        !ssl().SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"))
      throw Error(Code::NoPath, "OpenSSL does not offer TLS 1.3 with AES-GCM");
    ssl().SSL_CTX_set_num_tickets(context, 0);
    ssl().SSL_CTX_set_psk_server_callback(context, give_key);
    ssl().SSL_CTX_set_psk_client_callback(
        context, [](openssl::Ssl* asking, const char*, char* identity, unsigned, unsigned char* key, unsigned room) {
          std::ranges::copy("farbuf", identity);
          return give_key(asking, identity, key, room);
        });
    ssl().BIO_meth_set_ctrl(
        method, [](openssl::Bio*, int command, long, void*) -> long { return command == openssl::kBioFlush; });
    ssl().BIO_meth_set_write(method, [](openssl::Bio* bio, const char* record, int size) {
      return attempt([&] { append(of(bio).outgoing_, record, static_cast<size_t>(size)); }).ok() ? size : -1;
    });
    ssl().BIO_meth_set_read(method, [](openssl::Bio* bio, char* into, int size) {
      int read = of(bio).read_records(into, static_cast<size_t>(size));
      ssl().BIO_clear_flags(bio, openssl::kBioRetryFlags);
      if (read == 0) ssl().BIO_set_flags(bio, openssl::kBioRetryRead);
      return read == 0 ? -1 : read;
    });
    return Library{context, method};
  }();
  return made;
}

Pipes TlsPipe::connect(std::vector<Descriptor> sockets, const std::vector<Bytes>& keys, bool is_client,
                       Milliseconds timeout) {
  if (!openssl::api()) throw Error(Code::NoPath, "this build of Node does not export OpenSSL");
  auto deadline = Clock::now() + timeout;
  Pipes pipes;
  std::vector<TlsPipe*> unfinished;
  for (size_t i = 0; i < sockets.size(); i++) {
    auto pipe = std::make_unique<TlsPipe>(std::move(sockets[i]), keys.at(i), is_client);
    unfinished.push_back(pipe.get());
    pipes.push_back(std::move(pipe));
  }
  while (std::erase_if(unfinished, [](TlsPipe* pipe) { return pipe->shake_hands(); }), !unfinished.empty()) {
    if (!unfinished.front()->socket_.wait_readable(time_until(deadline)))
      throw Error(Code::Timeout, "the TLS handshake did not end in time");
  }
  return pipes;
}

TlsPipe::TlsPipe(Descriptor socket, Bytes key, bool is_client)
    : Pipe(std::move(socket)), key_(std::move(key)), is_client_(is_client), ssl_(ssl().SSL_new(library().context)) {
  openssl::Bio* bio = ssl_ ? ssl().BIO_new(library().method) : nullptr;
  if (!bio) {
    ssl().SSL_free(ssl_);
    throw std::bad_alloc();
  }
  ssl().BIO_set_data(bio, this);
  ssl().BIO_set_init(bio, 1);
  ssl().SSL_set_bio(ssl_, bio, bio);
  // The client trusts no certificate, so it accepts only a server that has the pre-shared key.
  if (is_client) ssl().SSL_set_verify(ssl_, openssl::kVerifyPeer, nullptr);
}

TlsPipe::~TlsPipe() { ssl().SSL_free(ssl_); }

bool TlsPipe::shake_hands() {
  int result = (is_client_ ? ssl().SSL_connect : ssl().SSL_accept)(ssl_);
  bool is_waiting = result != 1 && ssl().SSL_get_error(ssl_, result) == openssl::kWantRead && broken_.ok();
  if (!is_waiting && (result != 1 || !ssl().SSL_session_reused(ssl_)))
    fail("the TLS handshake of a data stream failed");
  while (!send_records()) wait_writable();
  return is_established_ = !is_waiting;
}

// Reports bytes as sent only once their TLS records are in the socket. Until then the caller passes the same number of
// bytes again, and they are not encrypted twice.
size_t TlsPipe::send_some(std::span<iovec> vectors, int) {
  if (unreported_ == 0) encrypt(vectors);
  if (!send_records()) return 0;
  size_t offered = 0;
  for (const iovec& vector : vectors) offered += vector.iov_len;
  size_t sent = std::min(offered, unreported_);
  unreported_ -= sent;
  return sent;
}

void TlsPipe::encrypt(std::span<iovec> vectors) {
  // Join small pieces into one TLS record, since each record adds 22 bytes of overhead and a call to the cipher.
  uint8_t joined[kRecordBytes];
  size_t held = 0;
  for (const iovec& vector : vectors) {
    std::span rest(static_cast<const uint8_t*>(vector.iov_base), vector.iov_len);
    while (!rest.empty() && unreported_ < kBatchBytes) {
      auto step = rest.first(std::min(rest.size(), kRecordBytes - held));
      rest = rest.subspan(step.size());
      if (step.size() == kRecordBytes) {
        write_record(step.data(), step.size());
        continue;
      }
      std::ranges::copy(step, joined + held);
      held += step.size();
      if (held == kRecordBytes) write_record(joined, std::exchange(held, 0));
    }
  }
  if (held > 0) write_record(joined, held);
}

void TlsPipe::write_record(const void* plain, size_t size) {
  std::lock_guard lock(mutex_);
  if (++under_this_key_ % kRecordsPerKey == 0) ssl().SSL_key_update(ssl_, 0);
  if (ssl().SSL_write(ssl_, plain, static_cast<int>(size)) <= 0) fail("an encrypted stream has failed");
  unreported_ += size;
}

bool TlsPipe::send_records() {
  std::lock_guard lock(mutex_);
  while (outgoing_sent_ < outgoing_.size()) {
    iovec rest{outgoing_.data() + outgoing_sent_, outgoing_.size() - outgoing_sent_};
    size_t sent = socket_.send_some({&rest, 1});
    if (sent == 0) return false;
    outgoing_sent_ += sent;
  }
  outgoing_.clear();
  outgoing_sent_ = 0;
  return true;
}

size_t TlsPipe::receive_some(std::span<iovec> vectors) {
  size_t received = 0;
  may_have_more_ = true;
  for (iovec rest : vectors) {
    while (rest.iov_len > 0 && received < kBatchBytes) {
      std::lock_guard lock(mutex_);
      int read = ssl().SSL_read(ssl_, rest.iov_base, static_cast<int>(std::min(rest.iov_len, kRecordBytes)));
      if (read > 0) {
        received += static_cast<size_t>(read);
        rest = {static_cast<uint8_t*>(rest.iov_base) + read, rest.iov_len - static_cast<size_t>(read)};
        continue;
      }
      if (ssl().SSL_get_error(ssl_, read) != openssl::kWantRead)
        fail("a record of an encrypted stream was not authentic");
      if (received == 0 && !broken_.ok()) throw Error(broken_.code, broken_.message);
      may_have_more_ = !broken_.ok();
      return received;
    }
  }
  return received;
}

// OpenSSL's read callback. It must not throw, so it stores a failure in `broken_`. Returns 0 if it would block.
int TlsPipe::read_records(char* into, size_t size) {
  if (unread_.empty() && broken_.ok()) {
    broken_ = attempt([&] {
      // Do not read ahead during the handshake: the lane next polls the socket, and would not notice buffered bytes.
      incoming_.resize(is_established_ ? kBatchBytes : size);
      iovec room{incoming_.data(), incoming_.size()};
      unread_ = {incoming_.data(), socket_.receive_some({&room, 1})};
    });
  }
  auto taken = unread_.first(std::min(size, unread_.size()));
  std::ranges::copy(taken, reinterpret_cast<uint8_t*>(into));
  unread_ = unread_.subspan(taken.size());
  return static_cast<int>(taken.size());
}

void TlsPipe::rest() {
  std::lock_guard lock(mutex_);
  if (unread_.empty()) incoming_ = Bytes();
  outgoing_.shrink_to_fit();
}

}  // namespace farbuf
