#pragma once

#include <span>

#include "verbs/device.h"

namespace farbuf::verbs {

// Reliable-connected queue pairs from one port to one port of a peer, with one completion queue.
class Rail {
 public:
  struct Shape {
    int port;
    unsigned queue_pairs, depth, inline_bytes;
    // Receive slots per queue pair. One-sided traffic needs none.
    unsigned receives = 0;
    unsigned pkey_index = 0;
  };

  struct Path {
    // Text that identifies both ends in error messages.
    std::string label;
    std::vector<uint32_t> peer_queue_pairs;
    uint32_t sequence, peer_sequence;
    uint16_t peer_lid;
    ibv_gid peer_gid;
    // The index of the source GID. Negative if packets need no global routing header.
    int gid_index;
    unsigned mtu, reads, service_level, traffic_class, ack_timeout;
  };

  Rail(std::shared_ptr<Device> device, const Shape& wanted);

  const std::shared_ptr<Device>& device() const { return device_; }
  // The sizes that the device granted, which may be less than requested.
  const Shape& shape() const { return shape_; }
  uint32_t largest_message() const { return largest_message_; }
  std::vector<uint32_t> numbers() const;
  const Path& path() const { return path_; }

  void connect(const Path& path);
  void post(unsigned queue_pair, ibv_send_wr* chain);
  void post_receive(unsigned queue_pair, ibv_recv_wr* chain);
  void post_bind(ibv_mw* window, ibv_mw_bind& request);
  std::span<ibv_wc> poll(std::span<ibv_wc> room);
  std::string describe(const ibv_wc& failed) const;

  // After arm(), the next completion makes descriptor() readable. It stays readable until acknowledge().
  void arm();
  int descriptor() const { return channel_->fd; }
  void acknowledge();

  // Destroys the queue pairs. Once this returns, they transfer nothing more in either direction.
  void shut();
  // Destroys the queue pairs and frees all other resources. The rail must not be in use.
  void close();

 private:
  ibv_qp* create_queue_pair();
  ibv_qp* queue_pair_at(unsigned index) const;

  std::shared_ptr<Device> device_;
  Shape shape_;
  uint32_t largest_message_;
  Path path_{};
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> completions_;
  std::vector<Owned<ibv_qp>> queue_pairs_;
  bool stuck_ = false;
};

}  // namespace farbuf::verbs
