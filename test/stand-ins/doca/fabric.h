// A software NIC whose queue pairs reach other processes of this machine. index.js describes the libraries built on it.
#pragma once

#include <atomic>
#include <span>
#include <thread>
#include <vector>

#include "../verbs/stand_in.h"
#include "base/descriptor.h"

namespace fabric {

enum Syndrome : uint8_t {
  kSuccess = 0,
  kLocalOperation = 0x02,
  kLocalProtection = 0x04,
  kFlushed = 0x05,
  kRemoteAccess = 0x13,
  kRetriesExceeded = 0x15,
};

// A range of registered memory, by its host or device address in this process.
struct Piece {
  uint64_t address, length;
  bool on_gpu;
};

// Sets `found` to the memory at `address` under `key`. Returns false unless the key allows `access` to the whole range
// in `domain`. The caller must hold stand_in::mutex.
bool find_piece(const ibv_pd* domain, uint32_t key, uint64_t address, uint64_t length, unsigned access, Piece& found);

// The most bytes that one call to `gather` or `scatter` may copy.
constexpr size_t kLargestBurst = 1 << 20;
// Sets up the CUDA stream and buffer that the NIC copies through. Call it before any kernel waits on the NIC.
void prepare_gpu();
void gather(std::span<const Piece> pieces, uint8_t* bytes);
void scatter(std::span<const Piece> pieces, const uint8_t* bytes);

struct Request {
  bool reads, is_inline, malformed;
  uint32_t length, local_key, remote_key;
  uint64_t local, remote;
  uint8_t payload[28];
};

// The result of `execute`. The first `count` requests succeeded. The next one, if any, failed with `syndrome`.
struct Outcome {
  size_t count;
  Syndrome syndrome;
};

// A connection's parameters. Packets are dropped unless the two ends' values match.
struct Path {
  uint32_t peer, sequence, peer_sequence, mtu;
  bool reaches_peer;
};

// One reliable-connected queue pair. A write is acknowledged a little before it lands, unless a read follows it.
class Endpoint {
 public:
  explicit Endpoint(ibv_pd* domain);
  ~Endpoint();

  uint32_t number() const { return number_; }
  void connect(const Path& path, bool answers);
  // Only one thread may call this at a time. Once a request fails, all later ones fail with a flush error.
  Outcome execute(std::span<const Request> requests);
  // Ends an `execute` that is waiting for the peer.
  void interrupt();

 private:
  struct Burst;
  Syndrome send(Burst& burst, size_t& succeeded);
  void answer();
  bool answer_burst(int socket);

  ibv_pd* const domain_;
  uint32_t number_ = 0;
  Path path_{};
  bool failed_ = false, dialled_ = false;
  farbuf::Descriptor listener_, outgoing_, alarm_;
  std::thread responder_;
};

// Whether packets from this NIC can reach the port at `address`.
bool is_reachable(const ibv_context* context, const ibv_ah_attr& address);

}  // namespace fabric
